"""New data against a fit. A figure is drift if it is past its limit, and is more than sampling would explain."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from dnorm.engine.fit import Source
from dnorm.errors import ModelError, RecipeError, some_of
from dnorm.model import describe
from dnorm.model.apply import Transform, evaluate
from dnorm.model.fitted import Fitted, FittedColumn
from dnorm.model.groups import Key
from dnorm.model.interp import Interp
from dnorm.model.ops import push
from dnorm.model.values import Array, Floats, Ints, no_spread
from dnorm.recipe.select import check_fields
from dnorm.recipe.step import is_number
from dnorm.report.gather import CURVES, Look, Seen, buckets_for, fitted_range, scan_once
from dnorm.report.result import Result, percent
from dnorm.report.shape import Shape
from dnorm.stats.moments import Moments, Spread
from dnorm.stats.summary import Ask, merge

HEADINGS = {
    "shift": "mean shift",
    "spread": "sd ratio",
    "missing": "missing",
    "outside": "outside range",
    "distance": "distance",
}
MEASURES = tuple(HEADINGS)
FALSE_ALARMS = 0.001
"""The aim, over all columns and measures, for data from the fit's distribution."""
GROUP_VALUES = 100
"""A group is also judged alone if it has this many values, both in the fit and now."""


@dataclass(frozen=True)
class Limits:
    shift: float = 0.2
    spread: float = 1.25
    missing: float = 0.02
    outside: float = 0.01
    distance: float = 0.1
    unseen: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not ((is_number(value) or value == math.inf) and value >= (name == "spread")):
                raise RecipeError(f"max_{name} must be a number of {int(name == 'spread')} or more, not {value!r}.")


@dataclass(frozen=True, eq=False)
class ColumnDrift:
    figures: Mapping[str, float]
    """Each of MEASURES, or NaN where the model has nothing to compare with."""
    drifted: Sequence[str]
    """Some of MEASURES, "results", "groups" and "invalid"."""
    groups: Sequence[Key]
    """Those whose own mean or spread drifted."""
    fit: Mapping[str, float]
    now: Mapping[str, float]
    fit_shape: Shape
    shape: Shape


@dataclass(frozen=True, eq=False, repr=False)
class Drift(Result):
    """`drifted` is the verdict, and `columns` has the figures behind it."""

    source: str
    rows: int
    fitted: Fitted
    limits: Limits
    columns: Mapping[str, ColumnDrift]
    unseen_groups: Sequence[Key]
    unseen_share: float
    unseen_drifted: bool
    notes: Sequence[str]

    @property
    def drifted(self) -> bool:
        return self.unseen_drifted or any(column.drifted for column in self.columns.values())

    @property
    def verdict(self) -> str:
        count, of = sum(bool(column.drifted) for column in self.columns.values()), len(self.columns)
        found = [f"{count:,} of {describe.counted(of, 'column')}"] * bool(count)
        found += [describe.counted(len(self.unseen_groups), "unseen group")] * self.unseen_drifted
        if found:
            return f"Drift: {', and '.join(found)}"
        compared = sum(bool(column.fit) for column in self.columns.values())
        return f"No drift in {describe.counted(compared, 'column')}" if compared else "Nothing to compare"

    @property
    def worst_first(self) -> dict[str, ColumnDrift]:
        return dict(sorted(self.columns.items(), key=lambda item: -len(item[1].drifted)))

    @property
    def unseen_text(self) -> str:
        return f"Not seen at fit, with {percent(self.unseen_share)} of the rows: {self.spell(self.unseen_groups)}."

    def spell(self, keys: Sequence[Key]) -> str:
        by = self.fitted.options.by
        return some_of((" ".join(f"{n}={v!r}" for n, v in zip(by, key, strict=True)) for key in keys), spell=str)

    def table(self) -> dict[str, dict[str, Any]]:
        return {name: {**column.figures, "drifted": ", ".join(column.drifted)} for name, column in self.columns.items()}

    def to_dict(self) -> dict[str, Any]:
        columns = {
            name: {**one.figures, "drifted": one.drifted, "groups": one.groups, "fit": one.fit, "now": one.now}
            for name, one in self.columns.items()
        }
        unseen = {"groups": self.unseen_groups, "share": self.unseen_share, "drifted": self.unseen_drifted}
        head = {"drifted": self.drifted, "rows": self.rows, "limits": dict(vars(self.limits))}
        return head | {"columns": columns, "unseen": unseen, "notes": self.notes}


def spelled(measure: str, value: float) -> str:
    forms = {
        "shift": "{:+z.2f} sd",
        "spread": "{:.2f}",
        "missing": "{:+z.1%}",
        "outside": "{:.2%}",
        "distance": "{:.3f}",
    }
    return "-" if math.isnan(value) else f"{value:.2g}" if abs(value) > 1e6 else forms[measure].format(value)


def drift(fitted: Fitted, source: Source, label: str, limits: Limits, notes: Sequence[str]) -> Drift:
    if describe.group_rows(fitted) is None:
        raise ModelError(
            "The model learned nothing from its data, so there is nothing to compare with. "
            "To check for drift, fit one with a step such as zscore."
        )
    by, buckets = fitted.options.by, buckets_for(len(fitted.columns), 1 << 12)
    Transform(fitted).check([field.name for field in source.fields if not _is_result(fitted, field.name)])
    check_fields(source.fields, [*fitted.columns], by)
    asks = {
        name: [Ask((), Look(buckets, fitted_range(column))), *[Ask((), Spread())] * bool(by)]
        for name, column in fitted.columns.items()
    }
    found = scan_once(source, asks, by)
    places, rows = fitted.groups.find(found.keys), int(found.rows.sum())
    whole = {field.name for field in source.fields if field.number == "integer"}
    columns = {}
    for name, (seen, *grouped) in found.summaries.items():
        now, shape = grouped[0] if by else seen.moments, Shape.of(seen, name in whole)
        with np.errstate(all="ignore"):
            columns[name] = _compare(fitted, name, seen, shape, now, found.rows, places, limits)
    unseen = [key for key, place in zip(found.keys, places, strict=True) if place < 0]
    share, drifted = float(found.rows[places < 0].sum() / rows), False
    if share > limits.unseen and (sizes := describe.group_rows(fitted)) is not None:
        # The share of rows that were alone in their group foretells the share in new ones (Good and Turing).
        sizes = sizes[describe.own_groups(fitted)]
        expected = (sizes == 1).sum() / sizes.sum()
        drifted = bool(not expected or share - expected > _sure(1) * _share_noise(expected, sizes.sum(), share, rows))
    if blind := [name for name, column in fitted.columns.items() if not column.stats]:
        notes = [*notes, f"Not compared, as their chains learn nothing from the data: {some_of(blind)}."]
    return Drift(label, rows, fitted, limits, columns, unseen, share, drifted, notes)


def _is_result(fitted: Fitted, name: str) -> bool:
    """Data that has been through a model with a suffix still holds the original columns."""
    suffix = fitted.options.suffix
    return bool(suffix and name.endswith(suffix) and name.removesuffix(suffix) in fitted.columns)


def _compare(
    fitted: Fitted, name: str, seen: Seen, shape: Shape, now: Moments, rows: Ints, places: Ints, limits: Limits
) -> ColumnDrift:
    column, known = fitted.columns[name], places >= 0
    figures, kept = dict.fromkeys(MEASURES, math.nan), Shape.from_stats(column.stats)
    now = Moments(*(part[known] for part in now))
    invalid = ["invalid"] * (fitted.options.invalid == "error" and _has_invalid(column, now, places[known]))
    if not (column.stats and known.any()):
        return ColumnDrift(figures, invalid, [], {}, _described(seen.moments, rows.sum()), kept, shape)
    sure = _sure(len(MEASURES) * len(fitted.columns))
    was = Moments(*(column.stats[key][places[known]] for key in ("count", *Moments._fields[1:])))
    rows, had = rows[known], was.rows + was.infinite + column.stats["missing"][places[known]]
    # The fit's groups are mixed as the new data mixes them, since the model scales each by itself.
    mix = rows / rows.sum()
    fit_rows = 1 / (mix * mix / had).sum()
    weight = mix / had * fit_rows
    before, after = _pooled(was._replace(rows=was.rows * weight, infinite=was.infinite * weight)), _pooled(now)
    fit, new = _described(before, fit_rows), _described(after, rows.sum())

    shift, spread, shifted, spreads = _moved(*(_within(was, now) if fitted.options.by else (was, now)), limits, sure)
    figures |= {"shift": float(shift[0]), "spread": float(spread[0]), "missing": new["missing"] - fit["missing"]}
    noise = {"missing": _share_noise(fit["missing"], fit_rows, new["missing"], rows.sum())}
    if values := shape.total + int(seen.moments.infinite[0]):
        fit_values = column.stats["count"][describe.own_groups(fitted)].sum()
        expected = float(np.nan_to_num(before.infinite[0] / (before.rows[0] + before.infinite[0])))
        outside = (seen.outside if fitted_range(column) else values) / values
        figures["outside"] = outside - min(expected, float(seen.moments.infinite[0]) / values)
        noise["outside"] = _share_noise(expected, fit_values or fit_rows, outside, values)
    if shape.total and not fitted.options.by and (points := _checkpoints(column, kept)):
        least, most = shape.below(points[0]).least, shape.below(np.nextafter(points[0], np.inf)).most
        figures["distance"] = float(
            max(0, (least / shape.total - points[1]).max(), (points[1] - most / shape.total).max())
        )
        noise["distance"] = (
            np.sqrt(1 / before.rows[0] + 1 / shape.total) * 0.6 + (fitted.options.rank_error or 0) / sure
        )
    past = {"shift": shifted[0], "spread": spreads[0]}
    past |= {key: abs(figures[key]) > max(getattr(limits, key), sure * noise[key]) for key in noise}

    if not fitted.options.by:
        past["spread"] |= figures["spread"] < 1 / limits.spread and _collapsed(was, now, sure)
        past["results"] = not (past["shift"] or past["spread"]) and _results_moved(column, was, shape, limits, sure)

    groups: list[Key] = []
    if fitted.options.by and (large := np.minimum(was.rows, now.rows) >= GROUP_VALUES).any():
        sure = _sure(len(MEASURES) * len(fitted.columns) * int(large.sum()))
        *_, shifted, spreads = _moved(was, now, limits, sure)
        moved = shifted | spreads | _left_constant(was, now, limits, sure)
        groups = [fitted.groups.keys[place] for place in places[known][large & moved]]
    drifted = [key for key, is_past in past.items() if is_past] + ["groups"] * bool(groups) + invalid
    return ColumnDrift(figures, drifted, groups, fit, new, kept, shape)


def _has_invalid(column: FittedColumn, now: Moments, groups: Ints) -> bool:
    """No op reverses order, so the extremes tell. A group that was all missing at fit may be so by chance."""
    filled = column.stats["count"][groups] > 0 if column.stats else slice(None)
    ends = (evaluate(column.ops, x, groups[filled], np.empty_like(x)) for x in (now.min[filled], now.max[filled]))
    return bool(now.infinite.any()) or any(end.invalid is not None for end in ends)


def _within(was: Moments, now: Moments) -> tuple[Moments, Moments]:
    """Both sides pooled about each group's fitted mean, since the model takes out what lies between groups."""
    usable = (was.rows > 1) & (now.rows > 0) & ~no_spread(was.min, was.max)[was.rows > 1].all()
    rows = np.where(usable, now.rows, 0.0)
    fit_rows = rows * rows.sum() / (rows * rows / (was.rows - 1))[usable].sum()
    # New values lie farther from a fitted mean than the values that made it.
    expected = was._replace(rows=fit_rows, sd=was.sd * np.sqrt((was.rows + 1) / (was.rows - 1)))

    def centred(side: Moments) -> Moments:
        low, high, mean = (x - was.mean for x in (side.min, side.max, side.mean))
        return _pooled(side._replace(min=low, max=high, mean=mean, residual=side.residual - was.residual))

    return centred(expected), centred(now._replace(rows=rows))


def _collapsed(was: Moments, now: Moments, sure: float) -> bool:
    """Whether the new range leaves out much of the fit. This holds on tails too long to compare variances."""
    low, high, first, last = (((x - was.mean) / was.sd)[0] for x in (was.min, was.max, now.min, now.max))
    # The least shares that the fit's moments allow: (x - first)(x - high) is positive only below `first`.
    sides = (1 + first * high, first - low), (1 + last * low, high - last)
    share = sum(max(0, mean / gap / (high - low)) for mean, gap in sides if gap > 1e-6)
    return bool(share > sure * _share_noise(share, was.rows[0], 0.0, now.rows[0]))


def _results_moved(column: FittedColumn, was: Moments, shape: Shape, limits: Limits, sure: float) -> bool:
    """A long tail hides changes that show after its log, where a last zscore left the fit at mean 0 and sd 1."""
    if not (str(column.chain).endswith("zscore") and any(isinstance(op, CURVES) for op in column.ops)):
        return False
    if not (results := shape.through(column.ops)).total:
        return False
    mean, sd = results.mean_and_sd()
    now = Moments(*np.array([results.total, 0, results.low[0], results.high[-1], mean, 0, sd])[:, None])
    was = was._replace(min=push(column.ops, was.min), max=push(column.ops, was.max), mean=np.zeros(1), sd=np.ones(1))
    return bool(np.any(_moved(was, now, limits, sure)[2:]))


def _left_constant(was: Moments, now: Moments, limits: Limits, sure: float) -> Array:
    """By group: whether it was constant, and too many of its values now differ."""
    gap = now.mean - was.mean
    share = (gap / np.hypot(gap, now.sd)) ** 2  # at least, by Cauchy and Schwarz
    many = share > np.maximum(limits.outside, sure * _share_noise(0.0, was.rows, share, now.rows))
    same = no_spread(np.minimum(was.min, now.mean), np.maximum(was.max, now.mean))
    return np.asarray(no_spread(was.min, was.max) & ~same & many)


def _moved(was: Moments, now: Moments, limits: Limits, sure: float) -> tuple[Floats, Floats, Array, Array]:
    """By group: the mean's shift in fitted sds, the ratio of the sds, and whether each is drift."""
    scale = np.where(no_spread(was.min, was.max), np.nan, was.sd)
    shift, ratio = (now.mean - was.mean) / scale, np.where(now.rows > 1, now.sd / scale, np.nan)
    noise = sure * np.sqrt(1 / was.rows + 1 / now.rows)
    # A variance is as unsteady as the tails are heavy. A model keeps no fourth moment, but extremes tell of it.
    reach = [(np.maximum(side.max - side.mean, side.mean - side.min) / side.sd) ** 2 for side in (was, now)]
    beyond_normal = np.where(ratio > 1, reach[1], reach[0]) - 2 * np.log(np.minimum(was.rows, now.rows))
    tails = 2 * np.fmax(reach[0] ** 2 / was.rows, reach[1] ** 2 / now.rows) + np.fmax(beyond_normal, 0)
    lesser = np.minimum(ratio, 1 / ratio)
    spreads = (lesser < 1 / limits.spread) & (1 - lesser**2 > noise * np.sqrt(2 + tails))
    return shift, ratio, np.abs(shift) > np.maximum(limits.shift, noise * np.fmax(1, ratio)), spreads


def _checkpoints(column: FittedColumn, kept: Shape) -> tuple[Floats, Floats] | None:
    """Values, and the share of the fit below each: from a kept histogram, else from fitted quantiles."""
    if kept.total:
        return np.append(np.nextafter(kept.low, -np.inf), np.nextafter(kept.high, np.inf)), np.append(
            kept.ranks[:-1], kept.ranks[1:]
        ) / kept.total
    points = [(values[0], float(key[1:])) for key, values in column.stats.items() if key.startswith("q")]
    if isinstance(first := column.ops[0], Interp):
        points += zip(first.knots[0], np.linspace(0, 1, int(first.used[0])), strict=False)
    if not (points and column.stats["count"][0]):
        return None
    values, levels = np.array(points).T
    return values, levels


def _pooled(moments: Moments) -> Moments:
    return merge(Spread(), [(moments, np.zeros(len(moments.rows), np.int64))], 1)


def _described(moments: Moments, rows: float) -> dict[str, float]:
    missing = round(float(1 - (moments.rows[0] + moments.infinite[0]) / rows), 12) + 0.0
    return {name: float(getattr(moments, name)[0]) for name in ("min", "max", "mean", "sd")} | {"missing": missing}


def _share_noise(one: float, of_one: Any, other: Any, of_other: Any) -> Any:
    """The standard error of a difference between shares, and a little more so that one row never decides."""
    both = (one * of_one + other * of_other) / (of_one + of_other)
    return np.sqrt(np.maximum(0, both * (1 - both)) * (1 / of_one + 1 / of_other)) + 0.25 / np.minimum(of_one, of_other)


def _sure(tests: int) -> float:
    """How many standard errors chance stays within, in all of so many tests."""
    return -NormalDist().inv_cdf(FALSE_ALARMS / tests / 2)
