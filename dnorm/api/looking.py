"""`profile` and `drift`, and the files that hold reports and suggested recipes."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from dnorm.api.fitting import StorageOptions, fit_source, opened
from dnorm.api.model import Model, load
from dnorm.errors import OutputError, RecipeError
from dnorm.files.csv.options import CsvOptions
from dnorm.files.store import Location, Url
from dnorm.recipe.plan import Plan
from dnorm.report import compare
from dnorm.report import drift as drifts
from dnorm.report import profile as profiles
from dnorm.report.drift import Drift, Limits
from dnorm.report.profile import Profile

if TYPE_CHECKING:
    from dnorm.report.result import Result

OWN_PAGE = b'<meta name="generator" content="dnorm">'


def profile(
    data: Any,
    columns: str | Sequence[str] | None = None,
    *,
    exclude: str | Sequence[str] | None = None,
    report: Url | None = None,
    suggest: Url | None = None,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
    csv: CsvOptions | None = None,
) -> Profile:
    """Describes the numeric columns of `data`, which is anything that `fit` takes, in one scan.

    `columns` and `exclude` are names or globs. `report` names an HTML page to write, and `suggest` a TOML recipe.
    """
    source = _source(data, storage_options)
    page = report_place(report, storage_options, overwrite, source)
    recipe = recipe_place(suggest, storage_options, overwrite, data)
    with opened(data, storage_options, csv, scans=False) as table:
        found = profiles.profile(
            table, _label(data, source), _names(columns), _names(exclude), getattr(table, "notes", [])
        )
    write_report(page, found)
    write_recipe(recipe, found)
    return found


def drift(
    model: Model | Url,
    data: Any,
    *,
    max_shift: float = Limits.shift,
    max_spread: float = Limits.spread,
    max_missing: float = Limits.missing,
    max_outside: float = Limits.outside,
    max_distance: float = Limits.distance,
    max_unseen: float = Limits.unseen,
    report: Url | None = None,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
    csv: CsvOptions | None = None,
) -> Drift:
    """Compares `data` with what a model was fitted on, in one scan. The result's `drifted` is the verdict.

    The limits are for the mean's shift in fitted sds, the ratio of the sds either way, the change in the missing
    share, the share outside the fitted range, the distance between the distributions, and the share of rows
    in unseen groups.
    """
    limits = Limits(max_shift, max_spread, max_missing, max_outside, max_distance, max_unseen)
    fitted = (model if isinstance(model, Model) else load(model, storage_options)).fitted
    source = _source(data, storage_options)
    page = report_place(report, storage_options, overwrite, source, _source(model, storage_options))
    with opened(data, storage_options, csv, fitted.reading, scans=False, by=fitted.options.by) as table:
        found = drifts.drift(fitted, table, _label(data, source), limits, getattr(table, "notes", []))
    write_report(page, found)
    return found


def fit_compared(dataset: Any, plan: Plan, memory_limit: int | None) -> compare.Comparison:
    """A fit of files whose first scan also gathers for a report."""
    found = fit_source(dataset, plan, memory_limit, compare.fit_asks(plan))
    return compare.of_fit(str(dataset.listing.source), found, dataset.notes)


def report_place(
    url: Url | None,
    storage_options: StorageOptions,
    overwrite: bool,
    source: Location | None,
    *others: Location | None,
) -> Location | None:
    """Checked before any work is done. `others` are the job's destination and model. An old report is replaced."""
    if url is None:
        return None
    place = _place(url, storage_options, (".html", ".htm"), source)
    for other in filter(None, others):
        if f"{place.resolved()}/".startswith(f"{other.resolved()}/"):
            raise OutputError(f"The report cannot go in {other}, which is for the data or the model. Put it elsewhere.")
    if place.exists() and not overwrite and OWN_PAGE not in place.read(0, 256):
        raise OutputError(
            f"{place} exists, and is not a dnorm report. Pass --overwrite (overwrite=True) to replace it."
        )
    return place


def recipe_place(url: Url | None, storage_options: StorageOptions, overwrite: bool, data: Any) -> Location | None:
    place = None if url is None else _place(url, storage_options, (".toml",), _source(data, storage_options))
    if place and place.exists() and not overwrite:
        raise OutputError(f"{place} exists, and may have been edited. Pass --overwrite (overwrite=True) to replace it.")
    return place


def write_recipe(place: Location | None, found: Profile) -> None:
    if place:
        place.write(found.to_toml().encode())


def write_report(place: Location | None, result: Result) -> None:
    if place:
        place.write(result.to_html().encode(errors="backslashreplace"))


def _place(url: Url, storage_options: StorageOptions, endings: tuple[str, ...], source: Location | None) -> Location:
    place = Location.of(url, storage_options)
    if source and place.exists():
        from dnorm.files.job import check_side_file
        from dnorm.files.listing import list_files

        check_side_file(place, list_files(source), overwrite=True)
    if not place.name.lower().endswith(endings):
        raise RecipeError(f"Give {place} a name that ends in {endings[0]}, so that it is not taken for data.")
    if place.is_local and os.path.isdir(place.path):
        raise OutputError(f"{place} is a folder. Choose another name.")
    return place


def _names(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else [] if names is None else [*map(str, names)]


def _source(data: Any, storage_options: StorageOptions) -> Location | None:
    return Location.of(data, storage_options) if isinstance(data, str | os.PathLike) else None


def _label(data: Any, source: Location | None) -> str:
    return str(source or type(data).__name__)
