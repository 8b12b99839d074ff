"""Results on stdout and notes on stderr, as text or JSON. A user's text is never taken for markup."""

from __future__ import annotations

import json
import math
import sys
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from dnorm.api.model import Model
from dnorm.api.running import RunResult
from dnorm.cli import printable
from dnorm.cli.flags import CommonFlags
from dnorm.errors import some_of
from dnorm.files.dataset import Dataset
from dnorm.model import describe
from dnorm.model.describe import counted
from dnorm.recipe.plan import Plan, spell

MOST_ROWS = 50


class Figure(str):
    """A number that is already spelled, which a table sets to the right."""


def run(result: RunResult, flags: CommonFlags) -> None:
    if flags.json:
        facts = vars(result) | {"model": result.model_path, "columns": result.model.columns}
        facts["report"] = result.report and result.report.to_dict()
        emit({name: value for name, value in facts.items() if name != "model_path"})
    elif not flags.quiet:
        took = f"{_size(result.bytes_written)}, {sum(result.seconds.values()):.1f} s"
        say(f"Wrote {counted(result.rows, 'row')} to {result.destination} ({counted(result.files, 'file')}, {took}).")
        if result.model_path:
            say(f"Saved the model, fitted in {counted(result.scans, 'scan')}, at {result.model_path}.")
        if result.resumed_parts:
            say(f"Resumed, keeping {counted(result.resumed_parts, 'finished part')}.")
        table([{"column": name, "chain": chain, **result.counts[name]} for name, chain in result.model.columns.items()])
        left(result.left_alone)
    note(result.notes, flags)


def fit(
    fitted: Model, facts: Mapping[str, Any], alone: Mapping[str, str], notes: Sequence[str], flags: CommonFlags
) -> None:
    own, rows = describe.own_groups(fitted.fitted), describe.group_rows(fitted.fitted)
    notes = [*notes, *describe.remarks(fitted.fitted)]
    counts = {
        name: {kind: int(column.stats[kind][own].sum()) if column.stats else None for kind in ("missing", "invalid")}
        for name, column in fitted.fitted.columns.items()
    }
    if flags.json:
        found = {
            "rows": None if rows is None else int(rows[own].sum()),
            "scans": fitted.fitted.scans,
            "counts": counts,
        }
        emit({**facts, **found, "columns": fitted.columns, "left_alone": alone, "notes": notes})
    elif not flags.quiet:
        say(f"Saved {facts['model']}: {describe.headline(fitted.fitted)}.")
        table([{"column": name, "chain": chain, **counts[name]} for name, chain in fitted.columns.items()])
        left(alone)
    note(notes, flags)


def plan(work: Plan | Model, dataset: Dataset, target: str, flags: CommonFlags) -> None:
    files, size = len(dataset.listing.files), sum(file.size for file in dataset.listing.files)
    if flags.json:
        facts: dict[str, Any] = {
            "dry_run": True,
            "source_files": files,
            "bytes_read": size,
            "notes": dataset.notes,
        }
        if isinstance(work, Model):
            emit(facts | {"columns": work.columns, "scans": 0})
        else:
            columns = {name: spell(chain) for name, chain in work.selection.chains.items()}
            emit(facts | {"columns": columns, "scans": work.scans, "left_alone": work.selection.left})
    else:
        say(
            f"Would read {counted(files, 'file')} ({_size(size)}) and write {target}.",
            *repr(work).split("\n"),
        )
    note(dataset.notes, flags)


def model(saved: Model, flags: CommonFlags) -> None:
    fitted = saved.fitted
    rows = (
        dict(zip(own, values, strict=True))
        for own in describe.parameters(fitted)
        for values in zip(*own.values(), strict=True)
    )
    if flags.json:
        emit(
            {
                "columns": saved.columns,
                "options": vars(fitted.options),
                "scans": fitted.scans,
                "params": list(rows),
            }
        )
        return
    say(f"{describe.headline(fitted)}.")
    shown = []
    for row in islice(rows, MOST_ROWS):
        more = [name for name in row if "." in name and name.removeprefix("by.") not in fitted.options.by]
        learned = "  ".join(f"{name}={_cell(row.pop(name))}" for name in more)
        shown.append(
            {name: value for name, value in row.items() if name not in ("variance", "invalid")} | {"learned": learned}
        )
    table(shown, len(fitted.columns) * len(fitted.groups))
    note(describe.remarks(fitted), flags)


def table(rows: Sequence[Mapping[str, Any]], total: int | None = None) -> None:
    """Plain columns that never wrap, so that a log or `grep` gets whole lines. Numbers are set to the right."""
    from rich.cells import cell_len

    heads, shown = list(rows[0]), rows[:MOST_ROWS]
    cells = [heads, *([printable(_cell(row[head])) for head in heads] for row in shown)]
    for number, head in enumerate(heads):
        width = max(cell_len(line[number]) for line in cells)
        for line in cells:
            gap = " " * (width - cell_len(line[number]))
            line[number] = line[number] + gap if type(rows[0][head]) is str else gap + line[number]
    say(*("  " + "  ".join(line).rstrip() for line in cells))
    if (total or len(rows)) > len(shown):
        say(f"  and {(total or len(rows)) - len(shown):,} more; --json lists them all")


def say(*lines: str) -> None:
    print(*map(printable, lines), sep="\n")


def note(notes: Iterable[str], flags: CommonFlags) -> None:
    for text in () if flags.quiet else notes:
        print(f"Note: {printable(text)}", file=sys.stderr)


def emit(document: Any) -> None:
    print(json.dumps(_plain(document), allow_nan=False, indent=1))


def left(columns: Mapping[str, str]) -> None:
    if columns:
        say(f"Left alone: {some_of((f'{name} ({why})' for name, why in columns.items()), 12, str)}.")


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _cell(value: Any) -> str:
    value = _plain(value)
    return (
        "-"
        if value is None
        else f"{value:.7g}"
        if isinstance(value, float)
        else f"{value:,}"
        if type(value) is int
        else str(value)
    )


def _size(size: float) -> str:
    power = min(int(math.log10(max(size, 1)) // 3), 4)
    return f"{size / 1000**power:.{1 if power else 0}f} {('B', 'kB', 'MB', 'GB', 'TB')[power]}"
