"""A quantile sketch for one scan, whose bound on the rank error holds for any merge order.

A group's sketch is sorted values with weights, and a bound on how far its count of the values below
any point is from the truth. Merging adds bounds. Thinning spends only what an allowance has left, and
the allowed share grows with the logarithm of the rows, so every doubling of rows frees some more.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from dnorm.model.values import Floats, Ints
from dnorm.stats.summary import UNWEIGHTED, Segments, starts_of

DOUBLINGS = 36
"""The whole allowance is reached at 2 ** DOUBLINGS / rank_error rows."""


class Sketch(NamedTuple):
    """Group g has the entries `starts[g]` to `starts[g + 1]`, ascending, and is off by at most `error[g]` rows."""

    starts: Ints
    values: Floats
    counts: Ints
    error: Ints


@dataclass(frozen=True)
class Approximate:
    rank_error: float
    group_bytes = 1024

    def start(self, groups: int) -> SketchGatherer:
        return SketchGatherer([_Pile(self.rank_error) for _ in range(groups)])


@dataclass
class _Pile:
    rank_error: float
    pieces: list[tuple[Floats, Ints]] = field(default_factory=list)
    size: int = 0
    error: int = 0

    def add(self, values: Floats, counts: Ints, error: int = 0) -> None:
        self.pieces.append((values, counts))
        self.size, self.error = self.size + len(values), self.error + error
        if self.size > 2 * DOUBLINGS / self.rank_error:
            self.settle()

    def settle(self) -> tuple[Floats, Ints]:
        values = np.concatenate([np.empty(0), *(piece[0] for piece in self.pieces)])
        counts = np.concatenate([UNWEIGHTED, *(piece[1] for piece in self.pieces)])
        order = values.argsort(kind="stable")  # which merges sorted pieces in linear time
        values, counts, self.error = _thinned(values[order], counts[order], self.error, self.rank_error)
        self.pieces, self.size = [(values, counts)], len(values)
        return values, counts


def _thinned(values: Floats, counts: Ints | None, error: int, rank_error: float) -> tuple[Floats, Ints, int]:
    """Lets the middle row of every `2 * spare + 1` stand for them all, and keeps both extremes."""
    if len(values) > DOUBLINGS / rank_error / 2:
        rows = len(values) if counts is None else int(counts.sum())
        spare = int(rows * rank_error * min(1.0, math.log2(rows * rank_error) / DOUBLINGS)) - error
        if rows < len(values) * (2 * spare + 1):
            cuts = np.concatenate([[0], np.arange(1, rows - 1, 2 * spare + 1), [rows - 1, rows]])
            middles = (cuts[:-1] + cuts[1:] - 1) // 2
            kept = middles if counts is None else np.cumsum(counts).searchsorted(middles, "right")
            return values[kept], np.diff(cuts), error + spare
    return values, np.ones(len(values), np.int64) if counts is None else counts, error


@dataclass(frozen=True)
class SketchGatherer:
    piles: list[_Pile]

    def add(self, segments: Segments) -> None:
        values, weights, starts, groups = segments
        for group, start, stop in zip(groups.tolist(), starts[:-1].tolist(), starts[1:].tolist(), strict=True):
            finite = np.isfinite(values[start:stop])
            kept = values[start:stop][finite]
            if len(weights):
                self.piles[group].add(kept, weights[start:stop][finite])
            else:
                kept.sort()
                self.piles[group].add(*_thinned(kept, None, 0, self.piles[group].rank_error))

    def absorb(self, summary: Sketch, groups: Ints) -> None:
        for i, group in enumerate(groups.tolist()):
            entries = slice(summary.starts[i], summary.starts[i + 1])
            self.piles[group].add(summary.values[entries], summary.counts[entries], int(summary.error[i]))

    def summary(self, groups: int) -> Sketch:
        values, counts = zip(*(pile.settle() for pile in self.piles[:groups]), (np.empty(0), UNWEIGHTED), strict=True)
        sizes, errors = np.array([(pile.size, pile.error) for pile in self.piles[:groups]], np.int64).reshape(-1, 2).T
        return Sketch(starts_of(sizes), np.concatenate(values), np.concatenate(counts), errors)
