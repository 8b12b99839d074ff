"""Ops: fitted arithmetic, forward and inverse side by side. Formulas live nowhere else.

Every parameter is an array whose first axis is the group; one row serves all groups. An op writes
to `out`, which may be `x`. No op reverses order, and each gives NaN outside its domain.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from dnorm.model.values import Floats, Ints

Groups = Ints | int
"""The group of each value, or of all."""

OPS: dict[str, type[Op]] = {}


def at(parameter: Floats, groups: Groups) -> Any:
    return parameter[0] if len(parameter) == 1 else parameter.take(groups)


class Op:
    bounded: ClassVar[bool] = False
    """Whether it can turn an infinite value into a finite one."""
    bounded_inverse: ClassVar[bool] = True
    """Whether its inverse might."""
    __match_args__: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        OPS[cls.__name__.lower()] = cls

    def __post_init__(self) -> None:
        for name, value in self.parameters.items():
            parameter = np.array(value, np.float64, ndmin=1)
            parameter.flags.writeable = False
            object.__setattr__(self, name, parameter)

    @property
    def parameters(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__match_args__}

    def forward(self, x: Floats, out: Floats, groups: Groups) -> None:
        """Unless an op says otherwise, it changes nothing."""
        np.copyto(out, x)

    def inverse(self, x: Floats, out: Floats, groups: Groups) -> None:
        """Unless an op says otherwise, what it lost stays lost."""
        np.copyto(out, x)


def push(ops: Sequence[Op], x: Floats, groups: Groups = 0) -> Floats:
    """`x` through `ops`, with no checks."""
    out = np.array(x, np.float64)
    with np.errstate(all="ignore"):
        for op in ops:
            op.forward(out, out, groups)
    return out


@dataclass(frozen=True, eq=False)
class Affine(Op):
    """(x - center) / scale. Subtracting first keeps the digits of values with a large offset."""

    center: Any
    scale: Any
    bounded_inverse = False

    def forward(self, x: Floats, out: Floats, groups: Groups) -> None:
        np.subtract(x, at(self.center, groups), out=out)
        np.divide(out, at(self.scale, groups), out=out)

    def inverse(self, x: Floats, out: Floats, groups: Groups) -> None:
        np.multiply(x, at(self.scale, groups), out=out)
        np.add(out, at(self.center, groups), out=out)


@dataclass(frozen=True, eq=False)
class Stretch(Affine):
    """x * scale + center: from the unit interval onto a range."""

    forward = Affine.inverse
    inverse = Affine.forward


@dataclass(frozen=True, eq=False)
class Snap(Op):
    """Zero for what is within `noise` of zero. `noise` is negative in groups that have a spread."""

    noise: Any
    bounded_inverse = False

    def forward(self, x: Floats, out: Floats, groups: Groups) -> None:
        out[...] = np.where(np.abs(x) <= at(self.noise, groups), 0.0, x)


@dataclass(frozen=True, eq=False)
class Clip(Op):
    low: Any
    high: Any
    bounded, bounded_inverse = True, False

    def forward(self, x: Floats, out: Floats, groups: Groups) -> None:
        x.clip(at(self.low, groups), at(self.high, groups), out=out)

    def moves(self, x: Floats, groups: Groups) -> Any:
        return (x < at(self.low, groups)) | (x > at(self.high, groups))


@dataclass(frozen=True, eq=False)
class Log(Op):
    def forward(self, x: Floats, out: Floats, groups: Groups) -> None:
        np.log(x, out=out)
        out[out == -np.inf] = np.nan

    def inverse(self, x: Floats, out: Floats, groups: Groups) -> None:
        np.exp(x, out=out)


@dataclass(frozen=True, eq=False)
class Log1p(Op):
    def forward(self, x: Floats, out: Floats, groups: Groups) -> None:
        np.log1p(x, out=out)
        out[out == -np.inf] = np.nan

    def inverse(self, x: Floats, out: Floats, groups: Groups) -> None:
        np.expm1(x, out=out)


@dataclass(frozen=True, eq=False)
class Symlog(Op):
    def forward(self, x: Floats, out: Floats, groups: Groups) -> None:
        np.copysign(np.log1p(np.abs(x)), x, out=out)

    def inverse(self, x: Floats, out: Floats, groups: Groups) -> None:
        np.copysign(np.expm1(np.abs(x)), x, out=out)


@dataclass(frozen=True, eq=False)
class Power(Op):
    """expm1(r * x) / r, where r is `lmbda`, less `bend` for negative x.

    After Log with no bend this is Box-Cox; after Symlog with a bend of 2 it is Yeo-Johnson.
    """

    lmbda: Any
    bend: Any
    bounded = True

    def forward(self, x: Floats, out: Floats, groups: Groups) -> None:
        self._curve(np.expm1, x, out, groups)

    def inverse(self, x: Floats, out: Floats, groups: Groups) -> None:
        self._curve(np.log1p, x, out, groups)

    def _curve(self, curve: np.ufunc, x: Floats, out: Floats, groups: Groups) -> None:
        rate = at(self.lmbda, groups)
        if self.bend.any():
            rate = rate - (x < 0) * at(self.bend, groups)
        level = np.abs(rate) < 1e-100  # the limit as r goes to 0 is x itself
        kept = x.copy() if level.any() else None
        np.multiply(x, rate, out=out)
        np.divide(curve(out, out=out), rate, out=out)
        if kept is not None:
            np.copyto(out, kept, where=level)


def _inside(x: Floats, low: float, high: float) -> Floats:
    """Far values round to a curve's limits, and come back as the farthest that it can tell apart."""
    for limit, other in ((low, high), (high, low)):
        if (reached := x == limit).any():
            x = np.where(reached, np.nextafter(limit, other), x)
    return x


@dataclass(frozen=True, eq=False)
class Sigmoid(Op):
    bounded = True

    def forward(self, x: Floats, out: Floats, groups: Groups) -> None:
        np.exp(np.negative(x, out=out), out=out)
        np.divide(1.0, np.add(out, 1.0, out=out), out=out)

    def inverse(self, x: Floats, out: Floats, groups: Groups) -> None:
        x = _inside(x, 0.0, 1.0)
        np.log(np.divide(x, 1 - x, out=out), out=out)


@dataclass(frozen=True, eq=False)
class Tanh(Op):
    bounded = True

    def forward(self, x: Floats, out: Floats, groups: Groups) -> None:
        np.tanh(x, out=out)

    def inverse(self, x: Floats, out: Floats, groups: Groups) -> None:
        np.arctanh(_inside(x, -1.0, 1.0), out=out)


@dataclass(frozen=True, eq=False)
class Probit(Op):
    """The normal quantile of x, kept finite as scikit-learn keeps it."""

    bounded = True
    TAIL: ClassVar[float] = 1e-7 - float(np.spacing(1.0))

    def forward(self, x: Floats, out: Floats, groups: Groups) -> None:
        from scipy.special import ndtri

        ndtri(x.clip(self.TAIL, 1 - self.TAIL), out=out)

    def inverse(self, x: Floats, out: Floats, groups: Groups) -> None:
        from scipy.special import ndtr

        ndtr(x, out=out)
        out[out < 1e-7] = 0.0
        out[out > 1 - 1e-7] = 1.0


@dataclass(frozen=True, eq=False)
class Abs(Op):
    """abs(x). It reverses order, so only statistics look through it; no step solves to it."""

    def forward(self, x: Floats, out: Floats, groups: Groups) -> None:
        np.abs(x, out=out)
