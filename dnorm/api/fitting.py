"""`fit` and `explain`, for data in memory, in Dask or in files."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from dnorm.api.model import Model
from dnorm.engine import containers
from dnorm.engine import fit as engine
from dnorm.engine.containers.table import Table
from dnorm.engine.tasks import current_client, in_this_process
from dnorm.errors import RecipeError, did_you_mean
from dnorm.files.csv.options import CsvOptions
from dnorm.model.options import Invalid, Options, RowNorm, Unseen
from dnorm.recipe.parse import Recipe, RecipeLike, parse_recipe
from dnorm.recipe.plan import Plan
from dnorm.stats.summary import Ask

if TYPE_CHECKING:
    from dnorm.files.store import Url

StorageOptions = Mapping[str, Any] | None


class FitOptions(TypedDict, total=False):
    """docs/python.md describes each."""

    by: str | Sequence[str] | None
    exclude: str | Sequence[str] | None
    invalid: Invalid
    unseen: Unseen
    rank_error: float | None
    row_norm: RowNorm | None
    dtype: Any
    suffix: str | None


def fit(
    data: Any,
    recipe: RecipeLike | Url = "zscore",
    *,
    storage_options: StorageOptions = None,
    csv: CsvOptions | None = None,
    memory_limit: int | str | None = None,
    **options: Unpack[FitOptions],
) -> Model:
    """Learns a recipe's parameters from all of `data`, now, on the current Dask scheduler or client.

    `data` is a Dask DataFrame, Series or Array, a pandas DataFrame or Series, a NumPy array, a pyarrow
    Table, or a path, glob or URL. `recipe` is a chain such as "log1p | zscore" for the default columns,
    a mapping from column name or glob to chain, or the path of a TOML recipe file.
    """
    work, limit = read_recipe(recipe, options, storage_options), parse_size(memory_limit)
    with opened(data, storage_options, csv, by=work[1].by) as source:
        return Model(fit_source(source, Plan.of(source.fields, *work), limit).fitted)


def explain(
    data: Any,
    recipe: RecipeLike | Url = "zscore",
    *,
    storage_options: StorageOptions = None,
    csv: CsvOptions | None = None,
    **options: Unpack[FitOptions],
) -> Plan:
    """The columns, steps and scans that `fit` would take. Reads only the schema, which for CSV means parsing it."""
    work = read_recipe(recipe, options, storage_options)
    with opened(data, storage_options, csv, scans=False, by=work[1].by) as source:
        return Plan.of(source.fields, *work)


def fit_source(source: Any, plan: Plan, memory_limit: int | None = None, extra: Sequence[Ask] = ()) -> engine.Fit:
    found = engine.fit(source, plan, memory_limit, extra)
    if not hasattr(source, "survey"):
        return found
    source.check_unchanged()
    return replace(found, fitted=replace(found.fitted, reading=source.survey.reading))


@contextmanager
def opened(
    data: Any,
    storage_options: StorageOptions = None,
    csv: CsvOptions | None = None,
    remembered: Mapping[str, Any] | None = None,
    scans: bool = True,
    by: Sequence[str] = (),
) -> Iterator[engine.Source]:
    """Any kind of data, as a source to scan."""
    with ExitStack() as stack:
        if not isinstance(data, str | os.PathLike):
            container = containers.wrap(data)
            if isinstance(container, Table):
                stack.enter_context(in_this_process())
            yield container
            return
        from dnorm.files.dataset import Dataset
        from dnorm.files.listing import list_files
        from dnorm.files.store import Location

        listing, scratch = list_files(Location.of(data, storage_options)), None
        if scans and listing.format == "csv" and not current_client():
            scratch = Location.of(stack.enter_context(tempfile.TemporaryDirectory(prefix="dnorm-")))
        yield Dataset.open(listing, csv or CsvOptions(), remembered or {}, scratch, by)


def read_recipe(
    recipe: RecipeLike | Url, options: Mapping[str, Any], storage_options: StorageOptions = None
) -> tuple[Recipe, Options]:
    """Options that are given win over a recipe file's."""
    known = [option.name for option in fields(Options)]
    for name in options.keys() - known:
        raise RecipeError(f"There is no option {name!r}.{did_you_mean(name, known)}")
    if isinstance(recipe, os.PathLike) or (isinstance(recipe, str) and recipe.lower().endswith(".toml")):
        recipe, own = read_recipe_file(recipe, storage_options)
        options = own | dict(options)
    return parse_recipe(recipe), Options(**options)


def read_recipe_file(url: Url, storage_options: StorageOptions) -> tuple[Recipe, dict[str, Any]]:
    from dnorm.files.store import Location
    from dnorm.recipe.parse import parse_toml

    place = Location.of(url, storage_options)
    if not place.exists():
        raise RecipeError(f"There is no recipe file at {place}.")
    return parse_toml(place.read(), str(place))


def parse_size(size: int | str | None) -> int | None:
    if size is None:
        return None
    from dask.utils import parse_bytes

    try:
        if (parsed := parse_bytes(size)) >= 1 << 20:
            return parsed
    except ValueError:
        pass
    raise RecipeError(f"memory_limit must be a size of 1MiB or more, such as '2GB', not {size!r}.")
