"""`profile` and `drift` on the command line."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dnorm.api import looking
from dnorm.cli import display
from dnorm.cli.actions import csv_options, settings
from dnorm.cli.flags import CommonFlags, CsvFlags, LimitFlags
from dnorm.model.describe import counted
from dnorm.report.drift import HEADINGS, spelled
from dnorm.report.profile import ColumnProfile, Profile
from dnorm.report.result import bound, figure, number, percent

DRIFT_FOUND = 3


def profile(
    source: str,
    columns: Sequence[str] | None,
    exclude: Sequence[str] | None,
    report: str | None,
    suggest: str | None,
    overwrite: bool,
    common: CommonFlags,
    csv: CsvFlags,
) -> None:
    files = _files(report, overwrite, common, csv)
    recipe = looking.recipe_place(suggest, files["storage_options"], overwrite, source)
    found = looking.profile(source, columns, exclude=exclude, **files)
    if common.json:
        looking.write_recipe(recipe, found)
        display.emit(found.to_dict())
    else:
        display.say(f"{counted(found.rows, 'row')}, {counted(len(found.columns), 'column')}.")
        shown = list(found.columns.items())[: display.MOST_ROWS]
        display.table([{"column": name, **_row(column)} for name, column in shown], len(found.columns))
        display.say(_accuracy(found))
        display.left(found.left_alone)
        looking.write_recipe(recipe, found)  # after the profile, as there may be none to suggest
        if suggest and not common.quiet:
            rows = [{"column": n, "chain": s.chain or "-", "reason": s.reason} for n, s in found.suggestions.items()]
            display.say("", "Saved the suggested recipe:")
            display.table(rows)
    display.note(found.notes, common)


def drift(
    model: str, source: str, limits: LimitFlags, report: str | None, overwrite: bool, common: CommonFlags, csv: CsvFlags
) -> int:
    given = {name: value for name, value in vars(limits).items() if value is not None}
    found = looking.drift(model, source, **given, **_files(report, overwrite, common, csv))
    if common.json:
        display.emit(found.to_dict())
    elif not common.quiet:
        display.say(f"{found.verdict}, over {counted(found.rows, 'row')}.")
        display.table(
            [
                {"column": name}
                | {heading: display.Figure(spelled(key, column.figures[key])) for key, heading in HEADINGS.items()}
                | {"drift": ", ".join(column.drifted)}
                for name, column in found.worst_first.items()
            ]
        )
        display.say(f"Limits: {', '.join(f'--max-{name} {value:g}' for name, value in vars(found.limits).items())}.")
        for name, column in list(found.worst_first.items())[: display.MOST_ROWS]:
            if column.groups:
                display.say(f"In {name}, drifted on their own: {found.spell(column.groups)}.")
        if found.unseen_groups:
            display.say(found.unseen_text)
    display.note(found.notes, common)
    return DRIFT_FOUND if found.drifted else 0


def _files(report: str | None, overwrite: bool, common: CommonFlags, csv: CsvFlags) -> dict[str, Any]:
    storage = settings(common.storage_options)
    return {"report": report, "overwrite": overwrite, "storage_options": storage, "csv": csv_options(csv)}


def _row(column: ColumnProfile) -> dict[str, str]:
    found, bars = column.figures, column.histogram(14)
    cells = {name: number(found[name]) for name in ("count", "missing", "infinite", "zeros")}
    cells |= {name: figure(found, name) for name in ("min", "p25", "median", "p75", "max", "mean", "sd")}
    cells |= {"skew": number(round(found["skew"], 2)), "outliers": percent(found["outliers"])}
    marked = {name: display.Figure("~" * (column.errors.get(name, 0) > 0) + cell) for name, cell in cells.items()}
    return {**marked, "histogram": f"{bars.sparkline():<14}{' log' * bool(bars.axis.knee)}" if bars else ""}


def _accuracy(found: Profile) -> str:
    rough = [column for column in found.columns.values() if any(error > 0 for error in column.errors.values())]
    if not rough:
        return "All figures are exact."
    quartiles = max(c.errors[name] / (c.figures["sd"] or 1) for c in rough for name in ("p25", "median", "p75"))
    skew, outliers = (max(column.errors[name] for column in rough) for name in ("skew", "outliers"))
    return (
        f"~ marks an estimate: quartiles are within {bound(quartiles):g} sd, skew within {skew:g}, "
        f"and outliers within {percent(outliers)} of the values. --json has each bound."
    )
