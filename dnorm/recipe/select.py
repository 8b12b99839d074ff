"""Which column gets which chain, from the schema alone."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Literal

from dnorm.errors import DataError, RecipeError, did_you_mean, some_of
from dnorm.model.options import Options
from dnorm.recipe.parse import Chain, Recipe

MAX_COLUMNS = 20_000
NOT_IN_RECIPE = "not in the recipe"
IDENTIFIER = re.compile(r"(?i:(^|[\W_])id$|^id[\W_])|[a-z0-9]I[dD]$")


@dataclass(frozen=True)
class Field:
    """A column of any container or file format."""

    name: str
    type: str
    number: Literal["integer", "real"] | None = None
    reserved: str | None = None
    """Why no default or glob takes it, such as being a stored index."""
    problem: str | None = None
    """Why it cannot be scaled, though it looks numeric."""


@dataclass(frozen=True)
class Selection:
    chains: Mapping[str, Chain]
    """In the table's order."""
    left: Mapping[str, str]
    """Each other column, and why it is left alone."""
    options: Options
    """With lists of names taken apart."""


def select(fields: Sequence[Field], recipe: Recipe, options: Options) -> Selection:
    check_width(len(fields))
    table = {field.name: field for field in fields}
    recipe = replace(
        recipe, columns={n: chain for names, chain in recipe.columns.items() for n in _split(names, table)}
    )
    by, exclude = ([n for names in listed for n in _split(names, table)] for listed in (options.by, options.exclude))
    options = replace(options, by=tuple(by), exclude=tuple(exclude))
    for key in options.by:
        if key not in table:
            raise RecipeError(f"{_no_such(key, 'to group by', table)} An index must be reset to a column first.")
    barred = {name: "excluded" for pattern in options.exclude for name in _match(pattern, table, "to exclude")}
    barred |= dict.fromkeys(options.by, "group key")
    chosen = _chosen(table, recipe, barred)
    chains, left = {}, {}
    for name, field in table.items():
        if name in chosen:
            chains[name] = chosen[name]
        elif why := barred.get(name) or _why_not_default(field) or (None if recipe.default else NOT_IN_RECIPE):
            left[name] = why
        else:
            chains[name] = recipe.default
    if not chains:
        reasons = some_of((f"{name}: {why}" for name, why in left.items()), spell=str) or "it has no columns"
        fix = " To scale an identifier, name it in the recipe." if "identifier" in left.values() else ""
        raise DataError(f"The table has no numeric column to normalize ({reasons}).{fix}")
    check_fields(fields, [*chains], options.by)
    if options.suffix and (taken := [name + options.suffix for name in chains if name + options.suffix in table]):
        raise RecipeError(f"The table already has {some_of(taken)}. Use another suffix.")
    return Selection(chains, left, options)


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise DataError(f"The table has {columns:,} columns; the limit is {MAX_COLUMNS:,}.")


def check_fields(fields: Sequence[Field], numeric: Sequence[str], keys: Sequence[str]) -> None:
    """Refuses columns that are about to be read as numbers or keys, and cannot be."""
    table, times = {field.name: field for field in fields}, Counter(field.name for field in fields)
    if repeated := [name for name in (*numeric, *keys) if times[name] > 1]:
        raise DataError(f"More than one column is named {some_of(repeated)}. Give them different names.")
    for field in map(table.__getitem__, numeric):
        if field.problem:
            raise DataError(field.problem)
        if not field.number:
            raise RecipeError(f"Column {field.name!r} is {field.type}, not numeric. Convert it, or leave it out.")


def _chosen(table: Mapping[str, Field], recipe: Recipe, barred: Mapping[str, str]) -> dict[str, Chain]:
    """The columns that the recipe names, itself or by a glob."""
    named = {name: chain for name, chain in recipe.columns.items() if name in table}
    for name in named.keys() & barred:
        raise RecipeError(f"Column {name!r} is in the recipe, and is also {barred[name]}. Choose one.")
    globbed: dict[str, str] = {}
    for pattern in (pattern for pattern in recipe.columns if pattern not in table):
        matches = [table[name] for name in _match(pattern, table, "for the recipe")]
        usable = [f.name for f in matches if f.number and not f.reserved and f.name not in barred]
        if not usable:
            raise RecipeError(f"{pattern!r} matches no numeric column, only {some_of(f.name for f in matches)}.")
        for name in usable:
            if name not in named and (first := globbed.setdefault(name, pattern)) != pattern:
                raise RecipeError(f"Both {first!r} and {pattern!r} match {name!r}. Name that column, or narrow one.")
    return {name: recipe.columns[pattern] for name, pattern in globbed.items()} | named


def _why_not_default(field: Field) -> str | None:
    if field.reserved or not field.number:
        return field.reserved or field.type
    return "identifier" if field.number == "integer" and IDENTIFIER.search(field.name) else None


def _split(names: str, table: Mapping[str, Field]) -> list[str]:
    """`a,b` is two columns, unless the table has one of that name or a glob matches it."""
    if "," not in names or any(name == names or fnmatchcase(name, names) for name in table):
        return [names]
    return [name if name in table else name.strip() for name in names.split(",")]


def _match(pattern: str, table: Mapping[str, Field], purpose: str) -> list[str]:
    names = [pattern] if pattern in table else [name for name in table if fnmatchcase(name, pattern)]
    if not names:
        raise _no_such(pattern, purpose, table)
    return names


def _no_such(name: str, purpose: str, table: Mapping[str, Field]) -> RecipeError:
    hint = did_you_mean(name, table) or f" The columns are {some_of(table)}."
    return RecipeError(f"There is no column {name!r} {purpose}.{hint}")
