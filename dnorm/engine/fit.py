"""A fit: ask every column what it needs, scan once for all of them, and repeat until none asks."""

from __future__ import annotations

import os
import re
import sys
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from dnorm.engine import scan as scans
from dnorm.engine.budget import budget_of, in_turns, least_memory
from dnorm.engine.scan import Gathered, Scan
from dnorm.engine.tasks import Items, reduce_all
from dnorm.errors import DataError
from dnorm.model.fitted import Fitted, FittedColumn
from dnorm.model.groups import EVERYTHING, GroupTable
from dnorm.model.values import Ints
from dnorm.recipe.plan import Plan
from dnorm.recipe.select import Field
from dnorm.recipe.solve import Waiting, solve_column
from dnorm.stats.checksum import Checksum
from dnorm.stats.moments import Moments
from dnorm.stats.rounding import Remainders, check_rounding, kept_remainders
from dnorm.stats.summary import Ask, input_changed

LONG = 1 << 18
NARROW = re.compile(r"(?i)float(32|16)?|halffloat")
"""How NumPy, pandas and Arrow name the types whose results are float32."""
CHECKSUM, REMAINDERS = Ask((), Checksum()), Ask((), Remainders())


class NoRows(DataError):
    pass


class Source(Protocol):
    """A schema, and parts that can be folded."""

    @property
    def fields(self) -> Sequence[Field]: ...

    @property
    def rows(self) -> int | None:
        """None if only a scan can tell."""

    @property
    def in_memory(self) -> bool: ...

    def parts(self, scan: Scan) -> tuple[Items, Callable[[Any, Scan], Gathered]]:
        """At least one part, and the function that folds one."""


@dataclass(frozen=True)
class Fit:
    fitted: Fitted
    extra: Mapping[str, Sequence[Any]]
    """By column, the answers to the extra asks."""


class Known(NamedTuple):
    """Of the input, before any scan."""

    whole: Collection[str]
    """Columns of integers, which may be rounded on their way in."""
    narrow: Collection[str] = ()
    """Columns whose results will be float32."""
    rows: int | None = None
    steady: bool = False
    """Whether it cannot change between scans."""


class _Kept(NamedTuple):
    """What is kept of a column's first scan, beside what its steps take."""

    checksum: Any
    remainders: Moments | None
    mergeable: Sequence[Any]
    """The summaries after the input's moments, if one scan is all, since a later merge needs them."""
    extra: Sequence[Any]


def fit(source: Source, plan: Plan, memory_limit: int | None = None, extra: Sequence[Ask] = ()) -> Fit:
    """`extra` is gathered for every column in the first scan."""

    def read(scan: Scan, number: int) -> Gathered:
        parts, fold = source.parts(scan)
        return reduce_all(fold, scans.merge, parts, scan, f"Scan {number}")

    plan = replace(plan, always_scan=plan.always_scan or bool(extra))
    whole = {field.name for field in source.fields if field.number == "integer" or field.type.startswith("decimal")}
    narrow = {field.name for field in source.fields if NARROW.fullmatch(plan.options.dtype or field.type)}
    known = Known(whole, narrow, source.rows, steady=source.in_memory)
    turns = in_turns(plan, known.rows, memory_limit) if source.in_memory else [plan]
    fits = [solve(read, turn, known, memory_limit, extra) for turn in turns]
    columns = {name: column for found in fits for name, column in found.fitted.columns.items()}
    fitted = replace(fits[0].fitted, columns=columns, scans=max(found.fitted.scans for found in fits))
    return Fit(fitted, {name: answers for found in fits for name, answers in found.extra.items()})


def solve(
    read: Callable[[Scan, int], Gathered],
    plan: Plan,
    known: Known,
    memory_limit: int | None = None,
    extra: Sequence[Ask] = (),
) -> Fit:
    options, plans = plan.options, plan.columns
    memory = memory_limit or (least_memory() if options.by else sys.maxsize)
    budget = budget_of(plan, known.rows, memory_limit)
    budgets = budget, replace(budget, narrow=True)
    columns: dict[str, FittedColumn] = {}
    waiting: Waiting[str] = Waiting()
    for name, column in plans.items():
        rounds = solve_column(name, column, budgets[name in known.narrow], options.invalid == "error")
        waiting.resume(name, rounds, None, columns)
    groups, rows, number = GroupTable([EVERYTHING]), np.zeros(1, np.int64), 0
    kept: dict[str, _Kept] = {}
    while waiting:
        number += 1
        asks = {}
        for name, (_, own) in waiting.items():
            first_only = [*extra, REMAINDERS] if name in known.whole else extra
            checks = [CHECKSUM] if plans[name].scans > 1 and not known.steady else []
            asks[name] = [*dict.fromkeys([*own, *checks, *(first_only if number == 1 else ())])]
        scan = Scan(asks, options, None if number == 1 else groups, memory)
        if options.by:
            scan.check_room(len(groups))
        found = read(scan, number)
        if number == 1:
            groups, rows = GroupTable(found.keys), found.rows
            if not rows.any():
                raise NoRows("The input has no rows, so there is nothing to fit.")
        elif not np.array_equal(rows, found.rows):
            raise input_changed(f"it had {rows.sum():,} rows and now has {found.rows.sum():,}")
        replies = {}
        for name, (_, own) in waiting.items():
            answers = dict(zip(asks[name], found.summaries.pop(name), strict=True))
            if number == 1:
                mergeable = [answers[ask] for ask in own[1:] if plans[name].scans == 1]
                kept[name] = _Kept(
                    answers.get(CHECKSUM), answers.get(REMAINDERS), mergeable, [answers[a] for a in extra]
                )
            elif CHECKSUM in answers and not np.array_equal(kept[name].checksum, answers[CHECKSUM]):
                raise input_changed(f"column {name!r} has other values")
            replies[name] = [answers[ask] for ask in own]
        long = rows.sum() >= LONG and any(plans[name].scans > 1 for name in replies)
        _resume_all(waiting, replies, columns, long)
    done = {name: _finish(name, columns[name], rows, kept[name]) if name in kept else columns[name] for name in plans}
    return Fit(Fitted(done, groups, options, number), {name: own.extra for name, own in kept.items()})


def _resume_all(waiting: Waiting[str], replies: dict[str, Any], done: dict[str, FittedColumn], long: bool) -> None:
    """The ranks of `long` columns take some sorting, which threads can share."""

    def resume(name: str) -> None:
        waiting.resume(name, waiting[name][0], replies.pop(name), done)

    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) if long else nullcontext() as pool:
        deque((pool.map if pool else map)(resume, [*replies]), maxlen=0)


def _finish(name: str, column: FittedColumn, rows: Ints, kept: _Kept) -> FittedColumn:
    stats = {**column.stats, **(kept_remainders(kept.remainders) if kept.remainders else {})}
    stats["missing"] = rows - stats["count"] - stats["infinite"]
    column = FittedColumn(column.steps, stats, [summary._asdict() for summary in kept.mergeable])
    check_rounding(name, column)
    return column
