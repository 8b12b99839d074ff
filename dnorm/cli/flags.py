"""Flags that several commands share, as dataclasses. Imports nothing heavy, so that `--help` is quick."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import wraps
from typing import Annotated, Any, Literal

from typer import Option

CSV = "CSV input (detected unless given)"


def flag(text: str, *names: str, panel: str, metavar: str | None = None) -> Any:
    return Option(*names, help=text, rich_help_panel=panel, metavar=metavar, show_default=False)


@dataclass(frozen=True)
class RecipeFlags:
    method: Annotated[
        str | None,
        flag(
            "For the default columns, such as 'log1p | zscore'. With no recipe at all: zscore.",
            "-m",
            "--method",
            panel="Recipe",
            metavar="CHAIN",
        ),
    ] = None
    column: Annotated[
        list[str] | None,
        flag(
            "For the columns with these names or globs. Repeatable.",
            "-c",
            "--column",
            panel="Recipe",
            metavar="COLUMNS=CHAIN",
        ),
    ] = None
    recipe: Annotated[str | None, flag("A TOML recipe. Other flags win over it.", panel="Recipe", metavar="FILE")] = (
        None
    )
    by: Annotated[list[str] | None, flag("Fit each group on its own. Repeatable.", panel="Recipe", metavar="KEY")] = (
        None
    )
    exclude: Annotated[
        list[str] | None, flag("Leave these columns alone. Repeatable.", panel="Recipe", metavar="COLUMN")
    ] = None
    invalid: Annotated[
        Literal["error", "missing"] | None,
        flag("For inf, or a value outside a step's domain. Default: error.", panel="Recipe"),
    ] = None
    unseen: Annotated[
        Literal["error", "global", "missing"] | None,
        flag("For a group that the fit did not see. Default: error.", panel="Recipe"),
    ] = None
    rank_error: Annotated[
        float | None,
        flag("Quantiles in one scan, off by at most this share of the rows.", panel="Recipe", metavar="SHARE"),
    ] = None
    row_norm: Annotated[
        Literal["l1", "l2", "max"] | None, flag("Then scale each row to unit length.", panel="Recipe")
    ] = None
    dtype: Annotated[Literal["float32", "float64"] | None, flag("Of the results.", panel="Recipe")] = None
    suffix: Annotated[
        str | None, flag("Add results as new columns, named with this.", panel="Recipe", metavar="TEXT")
    ] = None


@dataclass(frozen=True)
class CsvFlags:
    delimiter: Annotated[str | None, flag("One character, or 'tab'.", panel=CSV, metavar="CHAR")] = None
    encoding: Annotated[str | None, flag("Such as utf-8 or cp1252.", panel=CSV, metavar="NAME")] = None
    header: Annotated[bool | None, flag("Whether a row names the columns.", "--header/--no-header", panel=CSV)] = None
    skip_rows: Annotated[int | None, flag("Lines above the table.", panel=CSV, metavar="N")] = None
    decimal: Annotated[str | None, flag("The decimal mark.", panel=CSV, metavar="CHAR")] = None
    thousands: Annotated[str | None, flag("The thousands separator.", panel=CSV, metavar="CHAR")] = None
    na_values: Annotated[
        list[str] | None, flag("Another spelling of missing. Repeatable.", panel=CSV, metavar="TEXT")
    ] = None


@dataclass(frozen=True)
class OutputFlags:
    format: Annotated[
        Literal["parquet", "csv", "tsv"] | None,
        flag("Of a folder's files. Default: the source's.", panel="Output"),
    ] = None
    compression: Annotated[
        Literal["none", "snappy", "gzip", "brotli", "lz4", "zstd"] | None,
        flag("Of Parquet. Default: the source's.", panel="Output"),
    ] = None
    destination_options: Annotated[
        list[str] | None,
        flag("In place of --storage-options where dnorm writes.", panel="Output", metavar="KEY=VALUE"),
    ] = None


@dataclass(frozen=True)
class WriteFlags:
    overwrite: Annotated[bool, flag("Replace old output, once the new is complete.", "--overwrite", panel="Output")] = (
        False
    )
    dry_run: Annotated[bool, flag("Check and show the plan; write nothing.", "--dry-run", panel="Output")] = False


@dataclass(frozen=True)
class CommonFlags:
    json: Annotated[bool, flag("Print the result as JSON.", "--json", panel="Output")] = False
    quiet: Annotated[bool, flag("No progress, notes or summary.", "--quiet", "-q", panel="Output")] = False
    storage_options: Annotated[
        list[str] | None,
        flag("For fsspec: KEY=VALUE, or a JSON object. Repeatable.", panel="Running", metavar="KEY=VALUE"),
    ] = None


@dataclass(frozen=True)
class ClusterFlags:
    scheduler: Annotated[
        str | None,
        flag(
            "A Dask scheduler's address or scheduler file. Default: threads.",
            panel="Running",
            metavar="ADDRESS",
        ),
    ] = None
    workers: Annotated[int | None, flag("Start this many worker processes here.", panel="Running", metavar="N")] = None
    memory_limit: Annotated[str | None, flag("For each worker, such as 2GB.", panel="Running", metavar="SIZE")] = None


def grouped(command: Callable[..., None]) -> Callable[..., None]:
    """Shows typer the fields of each dataclass parameter as flags of their own."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)}
    flags = [
        inspect.Parameter(field.name, inspect.Parameter.KEYWORD_ONLY, default=field.default, annotation=field.type)
        for group in groups.values()
        for field in fields(group)
    ]

    @wraps(command)
    def flat(**given: Any) -> None:
        made = {name: group(*(given.pop(field.name) for field in fields(group))) for name, group in groups.items()}
        command(**given, **made)

    parameters = [*(p for name, p in own.items() if name not in groups), *flags]
    flat.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    flat.__annotations__ = {p.name: p.annotation for p in parameters}
    return flat
