"""Each method as a user of NumPy, pandas, Polars or scikit-learn would write it. Imports on use, since that is timed.

A formula takes `f`, one library's functions, and `x`, which is an array, a frame or a Polars expression.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from operator import methodcaller
from types import SimpleNamespace


def scale(f, x, center, spread):
    x = x - center
    x /= spread  # in place, where the library can
    return x


def unscale(f, y, center, spread):
    y = y * spread
    y += center
    return y


@dataclass(frozen=True)
class Formula:
    fit: Callable = lambda f, x: ()
    forward: Callable = scale
    inverse: Callable = unscale


def robust(f, x):
    low, median, high = f.quantiles(x, [0.25, 0.5, 0.75])
    return median, high - low


def dividing(fit):
    return Formula(lambda f, x: [fit(f, x)], lambda f, x, by: x / by, lambda f, y, by: y * by)


def clipping(fit):
    return Formula(fit, lambda f, x, *bounds: x.clip(*bounds or (0.5, 2)), lambda f, y, *_: f.copy(y))


def curve(forward, inverse):
    return Formula(forward=forward, inverse=inverse)


FORMULAS = {
    "zscore": Formula(lambda f, x: (f.mean(x), f.std(x))),
    "minmax": Formula(lambda f, x: (low := f.min(x), f.max(x) - low)),
    "meannorm": Formula(lambda f, x: (f.mean(x), f.max(x) - f.min(x))),
    "maxabs": dividing(lambda f, x: f.max(abs(x))),
    "unitnorm": dividing(lambda f, x: f.sum(x * x) ** 0.5),
    "robust": Formula(robust),
    "mad": Formula(lambda f, x: (mid := f.median(x), 1.482602218505602 * f.median(abs(x - f.per_row(mid))))),
    "clip(0.5, 2)": clipping(lambda f, x: ()),
    "sigmaclip": clipping(lambda f, x: ((mean := f.mean(x)) - 3 * (sd := f.std(x)), mean + 3 * sd)),
    "winsorize": clipping(lambda f, x: f.quantiles(x, [0.01, 0.99])),
    "log": curve(lambda f, x: f.log(x), lambda f, y: f.exp(y)),
    "log1p": curve(lambda f, x: f.log1p(x), lambda f, y: f.expm1(y)),
    "symlog": curve(lambda f, x: f.sign(x) * f.log1p(abs(x)), lambda f, y: f.sign(y) * f.expm1(abs(y))),
    "sigmoid": curve(lambda f, x: 1 / (1 + f.exp(-x)), lambda f, y: f.log(y / (1 - y))),
    "tanh": curve(lambda f, x: f.tanh(x), lambda f, y: f.arctanh(y)),
    "log1p | zscore": Formula(
        lambda f, x: (f.mean(logs := f.log1p(x)), f.std(logs)), lambda f, x, *fit: scale(f, f.log1p(x), *fit)
    ),
}
TWINS = {
    "zscore": ("StandardScaler", {}),
    "minmax": ("MinMaxScaler", {}),
    "maxabs": ("MaxAbsScaler", {}),
    "robust": ("RobustScaler", {}),
    "quantile": ("QuantileTransformer", {"subsample": None}),
    "boxcox": ("PowerTransformer", {"method": "box-cox", "standardize": False}),
    "yeojohnson": ("PowerTransformer", {"standardize": False}),
    "row_norm": ("Normalizer", {}),
}
REDUCTIONS = ["mean", "min", "max", "sum", "median"]
CURVES = ["log", "log1p", "exp", "sign", "tanh", "arctanh"]


def estimator(method, module="sklearn.preprocessing"):
    name, options = TWINS[method]
    return getattr(import_module(module), name)(**options)


def functions(reduce, quantiles, curves):
    """`reduce(name, x, **options)` gives a statistic of each column."""
    reductions = {name: lambda x, name=name: reduce(name, x) for name in REDUCTIONS}
    reductions |= {"std": lambda x: reduce("std", x, ddof=0), "quantiles": quantiles}
    return SimpleNamespace(**reductions, **curves, per_row=lambda stat: stat)


def polars_fit(method, frame, names, by, engine="auto"):
    """Fits a lazy frame, and gives a function of a direction and a lazy frame."""
    import polars as pl

    def quantiles(x, levels):
        if by:  # group_by takes no list of quantiles
            return [x.quantile(level, "linear") for level in levels]
        lists.append(x.quantile(levels, "linear"))  # selected first, or Polars would work it out for each level
        return [x.list.get(i) for i in range(len(levels))]

    curves = {name: methodcaller(name) for name in CURVES} | {"expm1": lambda x: x.exp() - 1, "copy": lambda x: x}
    f = functions(lambda name, x, **options: getattr(x, name)(**options), quantiles, curves)
    formula, lists = FORMULAS[method], []
    needs = {x: {f"{x} {i}": need for i, need in enumerate(formula.fit(f, pl.col(x)))} for x in names}
    flat = {label: need for one in needs.values() for label, need in one.items()}
    frame = frame.select(lists) if lists else frame
    stats = (frame.group_by(by).agg(**flat) if by else frame.select(**flat)).collect(engine=engine) if flat else None
    joins = bool(by and flat)
    value = pl.col if joins else lambda label: stats[label][0]

    def apply(direction, frame):
        frame = frame.join(stats.lazy(), on=by, how="left", maintain_order="left") if joins else frame
        step = getattr(formula, direction)
        results = {x: step(f, pl.col(x), *map(value, needs[x])) for x in names}
        return frame.with_columns(**results).drop(list(flat) if joins else [])

    return apply
