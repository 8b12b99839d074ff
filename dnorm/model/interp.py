"""The one op with a table for a parameter: a column's empirical distribution function."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dnorm.model.ops import Groups, Op, at
from dnorm.model.values import Array, Floats, Ints

CELLS = 1 << 14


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
        inside = x.clip(knots.take(first), knots.take(first + last))
        index, left, right = self._between(inside, first)
        tied = np.flatnonzero(inside == left)
        level = np.divide(np.subtract(inside, left, out=inside), np.subtract(right, left, out=right), out=right)
        level += index if len(self.knots) == 1 else index - first
        level[tied] = self._tie_levels.take(index[tied])
        np.divide(level, np.maximum(last, 1), out=out)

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

    @cached_property
    def _tie_levels(self) -> Floats:
        """For the last of some equal knots, the middle of their numbers; or the end that they reach."""
        numbers, last = np.arange(self.knots.shape[1]), np.maximum(self.used[:, None] - 1, 0)
        starts = np.maximum.accumulate(np.where(np.diff(self.knots, prepend=np.nan) == 0, 0, numbers), axis=1)
        return np.where(starts == 0, 0.0, np.where(numbers >= last, last, (starts + numbers) / 2)).ravel()

    def _between(self, x: Floats, first: Any) -> tuple[Ints, Floats, Floats]:
        """The last knot that is not above each value, as its place and its value, and the knot after it."""
        knots = self.knots.ravel()
        guessing = len(self.knots) == 1 and len(x) >= CELLS
        index = self._guess(x) if guessing else self._search(x, first)
        left, right = knots.take(index), knots.take(index + 1, mode="clip")
        if guessing:
            wrong = np.flatnonzero((x < left) | (x >= right))
            found = np.maximum(index[wrong] - 1, 0)
            far = np.flatnonzero((x[wrong] < knots.take(found)) | (x[wrong] >= left[wrong]))
            found[far] = self._search(x[wrong[far]], first)
            index[wrong] = found
            left[wrong], right[wrong] = knots.take(found), knots.take(found + 1, mode="clip")
        return index, left, right

    def _search(self, x: Floats, first: Any) -> Ints:
        """One bisection for all values and groups, with no branch."""
        knots, width = self.knots.ravel(), self.knots.shape[1]
        if len(self.knots) == 1:
            return np.asarray(knots.searchsorted(x, "right") - 1).clip(0)
        index = np.full(x.shape, first, np.int64)
        while width > 1:
            half = width // 2
            index += (knots[half:].take(index) <= x) * half
            width -= half
        return index

    def _guess(self, x: Floats) -> Ints:
        """The last knot in each value's cell or before it. That is mostly right, and else mostly one too far."""
        return self._last_knots.take(self._cells(x), mode="clip").astype(np.int64)

    @cached_property
    def _last_knots(self) -> Array:
        return np.maximum(self._cells(self.knots[0]).searchsorted(np.arange(CELLS), "right") - 1, 0).astype(np.int16)

    def _cells(self, x: Floats) -> Ints:
        """Cells are narrow near the middle knot and wide in the tails, as the gaps between knots tend to be."""
        knots = self.knots[0]
        lower, middle, upper = knots[[len(knots) // 8, len(knots) // 2, -1 - len(knots) // 8]]
        away: Floats = x - middle
        size = np.abs(away)
        size += (upper - lower) / 2 or knots[-1] - knots[0] or 1.0
        away /= size
        away += 1
        away *= CELLS / 2
        return away.astype(np.int64)
