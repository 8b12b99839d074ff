"""A fit: ask every column what it needs, scan once for all of them, and repeat until none asks."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from dnorm.engine import scan as scans
from dnorm.engine.scan import Gathered, Scan
from dnorm.engine.tasks import Items, reduce_all
from dnorm.errors import DataError
from dnorm.model.fitted import Fitted, FittedColumn
from dnorm.model.groups import EVERYTHING, GroupTable
from dnorm.recipe.plan import Plan
from dnorm.recipe.select import Field
from dnorm.recipe.solve import Waiting, solve_column
from dnorm.stats.checksum import Checksum
from dnorm.stats.moments import Spread
from dnorm.stats.rounding import Remainders, check_rounding, kept_remainders
from dnorm.stats.summary import Ask, Budget, input_changed

ROOM = 1 << 22
"""Entries in one scan's tallies, 16 bytes each, unless a memory limit says otherwise. A wide table gets twice that."""


class NoRows(DataError):
    pass


class Source(Protocol):
    """A schema, and parts that can be folded."""

    @property
    def fields(self) -> Sequence[Field]: ...

    def parts(self, columns: Sequence[str]) -> tuple[Items, Callable[[Any, Scan], Gathered]]:
        """At least one part, and the function that folds one. Only `columns` will be read."""


@dataclass(frozen=True)
class Fit:
    fitted: Fitted
    extra: Mapping[str, Sequence[Any]]
    """By column, the answers to the extra asks."""


def fit(source: Source, plan: Plan, memory_limit: int | None = None, extra: Sequence[Ask] = ()) -> Fit:
    """`extra` is gathered for every column in the first scan."""

    def read(scan: Scan, number: int) -> Gathered:
        parts, fold = source.parts([*scan.asks, *plan.options.by])
        return reduce_all(fold, scans.merge, parts, scan, f"Scan {number}")

    plan = replace(plan, always_scan=plan.always_scan or bool(extra))
    whole = {field.name for field in source.fields if field.number == "integer" or field.type.startswith("decimal")}
    return solve(read, plan, memory_limit, whole, extra)


def solve(
    read: Callable[[Scan, int], Gathered],
    plan: Plan,
    memory_limit: int | None,
    whole: Collection[str],
    extra: Sequence[Ask] = (),
) -> Fit:
    """The `whole` columns hold integers, which may have been rounded on their way in."""
    options, plans = plan.options, plan.columns
    tallies = sum(not isinstance(job.statistic, Spread) for column in plans.values() for job in column.jobs)
    budget = Budget(
        (memory_limit // 256 if memory_limit else ROOM << (tallies > 256)) // max(1, tallies), options.rank_error
    )
    memory = memory_limit or (_free_memory() if options.by else sys.maxsize)
    columns: dict[str, FittedColumn] = {}
    waiting: Waiting[str] = Waiting()
    for name, column in plans.items():
        waiting.resume(name, solve_column(name, column, budget, options.invalid == "error"), None, columns)
    groups, rows, number = GroupTable([EVERYTHING]), np.zeros(1, np.int64), 0
    sums: dict[str, Any] = {}
    extras: dict[str, Sequence[Any]] = {}
    kept: dict[str, list[Any]] = {}
    remainders: dict[str, dict[str, Any]] = {}
    while waiting:
        number += 1
        first = number == 1
        asks = {
            name: [
                *own,
                *([*extra, *[Ask((), Remainders())] * (name in whole)] if first else ()),
                *[Ask((), Checksum())] * (plans[name].scans > 1),
            ]
            for name, (_, own) in waiting.items()
        }
        scan = Scan(asks, options, None if first else groups, memory)
        if options.by:
            scan.check_room(len(groups))
        found = read(scan, number)
        if first:
            groups, rows = GroupTable(found.keys), found.rows
            if not rows.any():
                raise NoRows("The input has no rows, so there is nothing to fit.")
        elif not np.array_equal(rows, found.rows):
            raise input_changed(f"it had {rows.sum():,} rows and now has {found.rows.sum():,}")
        for name, (rounds, own) in list(waiting.items()):
            answers = found.summaries.pop(name)
            if plans[name].scans > 1:
                checksum = answers.pop()
                if not np.array_equal(sums.setdefault(name, checksum), checksum):
                    raise input_changed(f"column {name!r} has other values")
            else:
                kept[name] = answers[1 : len(own)]
            if first:
                remainders[name] = kept_remainders(answers.pop()) if name in whole else {}
                extras[name] = answers[len(own) :]
            waiting.resume(name, rounds, answers[: len(own)], columns)
    done = {name: _finish(columns[name], rows, kept.get(name, ()), remainders.get(name, {})) for name in plans}
    for name, fitted in done.items():
        check_rounding(name, fitted)
    return Fit(Fitted(done, groups, options, number), extras)


def _finish(column: FittedColumn, rows: Any, summaries: Sequence[Any], remainders: Mapping[str, Any]) -> FittedColumn:
    stats = {**column.stats, **remainders}
    if stats:
        stats["missing"] = rows - stats["count"] - stats["infinite"]
    return FittedColumn(column.steps, stats, [summary._asdict() for summary in summaries])


def _free_memory() -> int:
    """With no limit given, a fit may use what this machine has free."""
    import psutil

    return int(psutil.virtual_memory().available)
