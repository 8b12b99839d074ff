"""A model in words and tables."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from dnorm.errors import some_of
from dnorm.model.fitted import Fitted, FittedColumn
from dnorm.model.groups import EVERYTHING
from dnorm.model.ops import Affine, Clip, Power, Snap, Stretch
from dnorm.model.values import Array, no_spread

ALL_GROUPS = "(all)"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def aligned(rows: Mapping[str, str], most: int = 40) -> list[str]:
    shown = [(name if name.isprintable() else repr(name), text) for name, text in list(rows.items())[:most]]
    width = max(len(name) for name, _ in shown)
    lines = [f"  {name:<{width}}  {text}" for name, text in shown]
    return lines + ([f"  and {len(rows) - most:,} more"] if len(rows) > most else [])


def own_groups(fitted: Fitted) -> Array:
    """Which rows of the parameters count each row of the data once."""
    return np.array([key != EVERYTHING or not fitted.options.by for key in fitted.groups.keys])


def group_rows(fitted: Fitted) -> Array | None:
    """The rows that the fit saw in each group, unless it needed no scan."""
    stats = next((column.stats for column in fitted.columns.values() if column.stats), None)
    return stats and (stats["count"] + stats["missing"] + stats["infinite"]).astype(np.int64)  # type: ignore[return-value]


def headline(fitted: Fitted) -> str:
    options, rows, own = fitted.options, group_rows(fitted), own_groups(fitted)
    parts = [counted(len(fitted.columns), "column")]
    parts += [] if rows is None else [f"fitted on {counted(int(rows[own].sum()), 'row')}"]
    parts += [f"{counted(int(own.sum()), 'group')} by {', '.join(options.by)}"] if options.by else []
    shown = {name: value for name, value in vars(options).items() if name not in ("by", "exclude")}
    return ", ".join(parts + [f"{name}={value!r}" for name, value in shown.items() if value not in (None, "error")])


def parameters(fitted: Fitted) -> Iterator[dict[str, Any]]:
    """A table for each column, by heading, with a row for each group."""
    keys, groups = fitted.groups.keys, len(fitted.groups)
    by = {name: [key[n] if key else ALL_GROUPS for key in keys] for n, name in enumerate(fitted.options.by)}
    for name, column in fitted.columns.items():
        table: dict[str, Any] = {"chain": [column.chain] * groups}
        for statistic in ("count", "missing", "invalid", "min", "max", "mean", "variance", "sd"):
            with np.errstate(over="ignore", under="ignore"):
                values = column.stats.get(statistic.replace("variance", "sd"), np.full(groups, np.nan))
                table[statistic] = values**2 if statistic == "variance" else values
            if column.stats and statistic in ("count", "missing", "invalid"):
                table[statistic] = values.astype(np.int64)
        table |= {heading: values for heading, values in column.stats.items() if heading.startswith("q")}
        table |= {heading: np.broadcast_to(values, groups) for heading, values in _learned(column).items()}
        named = {f"by.{key}" if key in table or key == "column" else key: values for key, values in by.items()}
        yield {"column": [name] * groups, **named, **table}


def _learned(column: FittedColumn) -> dict[str, Array]:
    """Parameters are named after their step, as in `zscore.scale`; a repeated step gets a number."""
    found: dict[str, Array] = {}
    names = [step.text.partition("(")[0] for step in column.steps]
    for number, (name, step) in enumerate(zip(names, column.steps, strict=True)):
        label = f"{name}{names[: number + 1].count(name) if name in names[:number] else ''}"
        for op in step.ops:
            if isinstance(op, Affine) and not isinstance(op, Stretch) and name != "log":
                with np.errstate(over="ignore"):
                    before = found.get(f"{label}.scale", 1.0)
                    found |= {f"{label}.center": op.center * before, f"{label}.scale": op.scale * before}
            elif isinstance(op, Clip) and name != "minmax":
                found |= {f"{label}.low": op.low, f"{label}.high": op.high}
            elif isinstance(op, Power):
                found[f"{label}.lmbda"] = op.lmbda
    return found


def remarks(fitted: Fitted) -> list[str]:
    """What someone should know of the fit: columns and groups with nothing to scale by."""
    own, rows, notes = own_groups(fitted), group_rows(fitted), []
    if fitted.options.by and rows is not None and (single := int((rows[own] == 1).sum())):
        notes.append(f"Groups with a single row: {single:,} of {own.sum():,}.")
    found: dict[str, dict[str, int]] = {"All missing": {}, "Constant": {}, "No spread, so a scale of 1": {}}
    for name, column in fitted.columns.items():
        if column.stats:
            constant = no_spread(column.stats["min"], column.stats["max"])
            flat = np.any([own & (op.noise >= 0) for op in column.ops if isinstance(op, Snap)], axis=0)
            flat = flat & ~constant & (column.stats["count"] > 0)
            for counts, mask in zip(found.values(), (column.stats["count"] == 0, constant, flat), strict=True):
                counts |= {name: count} if (count := int((mask & own).sum())) else {}
    for what, counts in found.items():
        if counts and fitted.options.by:
            places = (f"{name} in {counted(count, 'group')}" for name, count in counts.items())
            notes.append(f"{what}: {some_of(places, spell=str)}.")
        elif counts:
            notes.append(f"{what}: {some_of(counts)}.")
    return notes
