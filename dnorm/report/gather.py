"""The summary that every report is made from, and the three ways to gather it: a scan, a fit, a write."""

from __future__ import annotations

import sys
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dnorm.engine import scan as scans
from dnorm.engine.fit import Source
from dnorm.engine.tasks import reduce_all
from dnorm.errors import DataError
from dnorm.model.apply import Transform
from dnorm.model.fitted import FittedColumn
from dnorm.model.ops import Log, Log1p, Symlog
from dnorm.model.options import Options
from dnorm.model.values import Array, Floats, Ints
from dnorm.stats.moments import Moments, Spread
from dnorm.stats.summary import Ask, Segments, merge
from dnorm.stats.tally import Count, Tally

ROOM = 1 << 20
"""Buckets for all columns together, so that a wide table takes no more memory than a narrow one."""
FIRST = np.zeros(1, np.int64)
CURVES = Log, Log1p, Symlog


class Seen(NamedTuple):
    """A column's finite values, with all groups together."""

    moments: Moments
    tally: Tally
    zeros: int
    outside: int
    """Values beyond the probe's bounds, infinite ones included."""


@dataclass(frozen=True)
class Look:
    """The probe for `Seen`."""

    buckets: int
    bounds: tuple[float, float] | None = None
    repeated: bool = False
    """Whether the last segment of each batch has all its rows again, as under unseen='global'."""
    group_bytes = 0

    def start(self, groups: int = 1) -> LookGatherer:
        return LookGatherer(self)


class LookGatherer:
    def __init__(self, probe: Look) -> None:
        self.probe, self.zeros, self.outside = probe, 0, 0
        self.moments, self.tally = Spread().start(1), Count(probe.buckets, probe.buckets, probe.buckets).start(1)

    def add(self, segments: Segments) -> None:
        x, weights = segments.values[segments.starts[-2] if self.probe.repeated else 0 :], segments.weights
        self.moments.add(pooled := Segments.of(x, weights))
        self.tally.add(pooled)

        def count(mask: Array) -> int:
            return int(weights[mask].sum() if len(weights) else np.count_nonzero(mask))

        # The extremes so far usually show that there is nothing to count.
        so_far, (low, high) = self.moments.summary(1), self.probe.bounds or (-np.inf, np.inf)
        if so_far.min[0] <= 0 <= so_far.max[0]:
            self.zeros += count(x == 0)
        if so_far.min[0] < low or so_far.max[0] > high or so_far.infinite[0]:
            self.outside += count((x < low) | (x > high))

    def absorb(self, summary: Seen, groups: Ints) -> None:
        self.moments.absorb(summary.moments, FIRST)
        self.tally.absorb(summary.tally, FIRST)
        self.zeros += summary.zeros
        self.outside += summary.outside

    def summary(self, groups: int = 1) -> Seen:
        return Seen(self.moments.summary(1), self.tally.summary(1), self.zeros, self.outside)


def buckets_for(columns: int, most: int = 1 << 13) -> int:
    return max(256, min(most, ROOM >> (columns - 1).bit_length()))


def fitted_range(column: FittedColumn) -> tuple[float, float] | None:
    """Over all groups. None if the fit saw no value."""
    if not (column.stats and column.stats["count"].any()):
        return None
    return float(np.nanmin(column.stats["min"])), float(np.nanmax(column.stats["max"]))


def scan_once(source: Source, asks: Mapping[str, Sequence[Ask]], by: tuple[str, ...] = ()) -> scans.Gathered:
    parts, fold = source.parts([*asks, *by])
    scan = scans.Scan(asks, Options(by=by, invalid="missing"), None, sys.maxsize)
    found = reduce_all(fold, scans.merge, parts, scan, "Scan")
    if not found.rows.any():
        raise DataError("The input has no rows, so there is nothing to look at.")
    return found


class Watch:
    """One task's view of what it writes. Where the ops alone tell the results, only the input is counted."""

    def __init__(self, transform: Transform) -> None:
        columns = transform.fitted.columns
        # An inverse, or a curve at the end of its domain, stretches a bucket too far to stand for its values.
        curved = any(isinstance(op, CURVES) for column in columns.values() for op in column.ops)
        steep = transform.inverse or (curved and transform.fitted.options.invalid == "missing")
        sides = 1 + (transform.by_row or steep)
        self.buckets = buckets_for(len(columns) * sides, 1 << 11)  # few enough for the nearest caches
        self.gatherers = {
            name: [
                Look(self.buckets, None if transform.inverse else fitted_range(column)).start() for _ in range(sides)
            ]
            for name, column in columns.items()
        }

    def __call__(self, column: str, before: Floats, after: Array, weights: Ints | None) -> None:
        if weights is not None and (weights == 1).all():  # a dictionary of distinct values, which counts faster so
            weights = None
        for gatherer, values in zip(self.gatherers[column], (before, after), strict=False):
            x = np.ascontiguousarray(values, np.float64)
            gatherer.add(Segments.of(x) if weights is None else Segments.of(x[weights > 0], weights[weights > 0]))


class Watcher:
    """Gathers during a run, as `dnorm.files.write.Watcher`."""

    def start(self, transform: Transform) -> Watch:
        return Watch(transform)

    def finish(self, watch: Watch) -> Any:
        columns = {name: [_packed(one.summary()) for one in sides] for name, sides in watch.gatherers.items()}
        return {"buckets": watch.buckets, "columns": columns}

    def merge(self, gathered: Sequence[Any]) -> Any:
        probe = Look(gathered[0]["buckets"])
        columns = {
            name: [
                _packed(merge(probe, [(unpacked(part), FIRST) for part in side], 1))
                for side in zip(*(task["columns"][name] for task in gathered), strict=True)
            ]
            for name in gathered[0]["columns"]
        }
        return gathered[0] | {"columns": columns}


def _packed(seen: Seen) -> str:
    head = np.concatenate(seen.moments).view(np.int64), [seen.zeros, seen.outside], seen.tally.shift
    return b64encode(np.concatenate([*head, seen.tally.buckets, seen.tally.counts]).astype("<i8").tobytes()).decode()


def unpacked(text: str) -> Seen:
    words, width = np.frombuffer(b64decode(text), "<i8").astype(np.int64), len(Moments._fields)
    (zeros, outside, shift), (buckets, counts) = words[width : width + 3].tolist(), words[width + 3 :].reshape(2, -1)
    tally = Tally(np.array([0, len(buckets)]), buckets, counts, np.array([shift]))
    return Seen(Moments(*words[:width].view(np.float64)[:, None]), tally, zeros, outside)
