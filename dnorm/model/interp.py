"""The one op with a table for a parameter: a column's empirical distribution function."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from dnorm.model.ops import Groups, Op, at
from dnorm.model.values import Floats, Ints


@dataclass(frozen=True, eq=False)
class Interp(Op):
    """Maps a group's first `used` knots evenly onto [0, 1], linearly between them.

    A value equal to several knots gets the middle of their levels, except at the two ends.
    The knots past `used` repeat the last one.
    """

    knots: Any
    used: Any
    bounded = True

    def forward(self, x: Floats, out: Floats, groups: Groups) -> None:
        knots, first, last = self._table(groups)
        low, high = knots.take(first), knots.take(first + last)
        inside = x.clip(low, high)
        index = self._search(inside, first, np.less_equal)
        left = knots.take(index)
        level = (inside - left) / (knots.take(index + 1, mode="clip") - left) + (index - first)
        tied = np.flatnonzero(inside == left)
        start = np.broadcast_to(first, x.shape)[tied]
        level[tied] = (self._search(inside[tied], start, np.less) + 1 + index[tied]) / 2 - start
        level /= last
        level[inside == high] = 1.0
        level[inside == low] = 0.0
        out[...] = level

    def inverse(self, x: Floats, out: Floats, groups: Groups) -> None:
        knots, first, last = self._table(groups)
        level = x.clip(0.0, 1.0) * last
        index = np.nan_to_num(level).astype(np.int64)
        left, right = knots.take(first + index), knots.take(first + np.minimum(index + 1, last))
        np.add(left, (right - left) * (level - index), out=out)

    def _table(self, groups: Groups) -> tuple[Floats, Any, Any]:
        """All knots in a row, where each value's group starts, and its last knot's number."""
        first = 0 if len(self.knots) == 1 else groups * self.knots.shape[1]
        return self.knots.ravel(), first, np.maximum(at(self.used, groups) - 1, 0).astype(np.int64)

    def _search(self, x: Floats, first: Any, before: np.ufunc) -> Ints:
        """The last knot that is `before` each value: one bisection for all values and groups, with no branch."""
        knots, width = self.knots.ravel(), self.knots.shape[1]
        index = np.full(x.shape, first, np.int64)
        while width > 1:
            half = width // 2
            index += before(knots[half:].take(index), x) * half
            width -= half
        return index
