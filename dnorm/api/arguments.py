"""What the public functions take, in the forms that the layers below want: recipes, options and sizes."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any, TypedDict

from dnorm.errors import RecipeError, did_you_mean
from dnorm.files.csv.options import CsvOptions
from dnorm.model.options import Invalid, Options, RowNorm, Unseen
from dnorm.recipe.parse import Recipe, RecipeLike, parse_recipe, parse_toml

if TYPE_CHECKING:
    from dnorm.files.store import Url

StorageOptions = Mapping[str, Any] | None
CSV_SETTINGS: dict[str, tuple[type, str]] = {
    "header": (bool, "true or false"),
    "skip_rows": (int, "a whole number"),
    "na_values": (list, 'a list of texts, such as ["-200"]'),
}
"""Those of a recipe file's [csv] table that are not text."""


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


def read_recipe(
    recipe: RecipeLike | Url, options: Mapping[str, Any], csv: CsvOptions | None, storage_options: StorageOptions
) -> tuple[Recipe, Options, CsvOptions]:
    """Options that are given win over a recipe file's."""
    known = [option.name for option in fields(Options)]
    for name in options.keys() - known:
        raise RecipeError(f"There is no option {name!r}.{did_you_mean(name, known)}")
    csv = csv or CsvOptions()
    if isinstance(recipe, os.PathLike) or (isinstance(recipe, str) and recipe.lower().endswith(".toml")):
        recipe, own, csv = read_recipe_file(recipe, csv, storage_options)
        options = own | dict(options)
    return parse_recipe(recipe), Options(**options), csv


def read_recipe_file(
    url: Url, csv: CsvOptions, storage_options: StorageOptions
) -> tuple[Recipe, dict[str, Any], CsvOptions]:
    """Its recipe, its options, and `csv` filled in from its [csv] table. Spellings of missing add up."""
    from dnorm.files.store import Location

    place = Location.of(url, storage_options)
    if not place.exists():
        raise RecipeError(f"There is no recipe file at {place}.")
    recipe, options = parse_toml(place.read(), str(place))
    own = _csv_table(options.pop("csv", {}), str(place))
    given = {name: value for name, value in vars(csv).items() if value is not None}
    given["na_values"] = tuple(dict.fromkeys([*own.na_values, *csv.na_values]))
    return recipe, options, replace(own, **given)


def _csv_table(table: Any, file: str) -> CsvOptions:
    if not isinstance(table, dict):
        raise RecipeError(f"In the recipe file {file}, csv must be a [csv] table.")
    known = [option.name for option in fields(CsvOptions)]
    for name, value in table.items():
        if name not in known:
            raise RecipeError(
                f"The recipe file {file} has the unknown CSV setting {name!r}.{did_you_mean(name, known)}"
            )
        kind, wanted = CSV_SETTINGS.get(name, (str, "text"))
        if type(value) is not kind or (isinstance(value, list) and not all(isinstance(text, str) for text in value)):
            raise RecipeError(f"In the recipe file {file}, {name} must be {wanted}, not {value!r}.")
    return CsvOptions(**table)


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
