"""Flags that several commands share, as dataclasses. Imports nothing heavy, so that `--help` is quick."""

from dataclasses import dataclass
from typing import Annotated, Literal

from cyclopts import Group, Parameter

RECIPE, OUTPUT, RUNNING = (Group(name, sort_key=n) for n, name in enumerate(("Recipe", "Output", "Running")))
CSV = Group("CSV input (detected unless given)", sort_key=3)


@Parameter(name="*", group=RECIPE)
@dataclass(frozen=True)
class RecipeFlags:
    method: Annotated[str | None, Parameter(alias="-m", metavar="CHAIN")] = None
    """The chain for the default columns, such as 'log1p | zscore'. With no recipe at all: zscore."""
    column: Annotated[list[str] | None, Parameter(alias="-c", metavar="COLUMNS=CHAIN")] = None
    """The chain for these names or globs. Repeatable."""
    recipe: Annotated[str | None, Parameter(metavar="FILE")] = None
    """A TOML recipe. Other flags win over it."""
    by: Annotated[list[str] | None, Parameter(metavar="KEY")] = None
    """Fit each group on its own. Repeatable."""
    exclude: Annotated[list[str] | None, Parameter(metavar="COLUMNS")] = None
    """Leave these names or globs alone. Repeatable."""
    invalid: Literal["error", "missing"] | None = None
    """For inf, or a value outside a step's domain. Default: error."""
    unseen: Literal["error", "global", "missing"] | None = None
    """For a group that the fit did not see. Default: error."""
    rank_error: float | None = None
    """Quantiles in one scan, off by at most this share of the rows."""
    row_norm: Literal["l1", "l2", "max"] | None = None
    """Then scale each row to unit length."""
    dtype: Literal["float32", "float64"] | None = None
    """Of the results."""
    suffix: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None
    """Add the results as new columns, with names that end in this."""


@Parameter(name="*", group=CSV)
@dataclass(frozen=True)
class CsvFlags:
    delimiter: str | None = None
    """One character, or 'tab'."""
    encoding: str | None = None
    """Such as utf-8 or cp1252."""
    header: Annotated[bool | None, Parameter(negative="--no-header")] = None
    """Whether a row names the columns."""
    skip_rows: int | None = None
    """Lines above the table."""
    decimal: str | None = None
    """The decimal mark."""
    thousands: str | None = None
    """The thousands separator."""
    na_values: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True, metavar="TEXT")] = None
    """Another spelling of missing, such as -200. Repeatable."""


@Parameter(name="*", group=OUTPUT)
@dataclass(frozen=True)
class OutputFlags:
    format: Literal["parquet", "csv", "tsv"] | None = None
    """Of the files in a folder. Default: the source's."""
    compression: Literal["none", "snappy", "gzip", "brotli", "lz4", "zstd"] | None = None
    """Of Parquet. Default: the source's."""
    destination_options: Annotated[list[str] | None, Parameter(metavar="KEY=VALUE")] = None
    """Stand in for --storage-options where dnorm writes."""


@Parameter(name="*", group=OUTPUT)
@dataclass(frozen=True)
class WriteFlags:
    overwrite: bool = False
    """Replace old output, once the new is complete."""
    dry_run: bool = False
    """Check and show the plan; write nothing."""


@Parameter(name="*", group=Group("Limits, past which it is drift", sort_key=0))
@dataclass(frozen=True)
class LimitFlags:
    max_shift: float | None = None
    """Of the mean, in fitted standard deviations. Default: 0.2."""
    max_spread: float | None = None
    """The ratio of the standard deviations, either way. Default: 1.25."""
    max_missing: float | None = None
    """The change in the share of missing values. Default: 0.02."""
    max_outside: float | None = None
    """The share of values outside the fitted range. Default: 0.01."""
    max_distance: float | None = None
    """The Kolmogorov-Smirnov distance. Default: 0.1."""
    max_unseen: float | None = None
    """The share of rows in groups that the fit did not see. Default: 0."""


@Parameter(name="*", group=RUNNING)
@dataclass(frozen=True)
class CommonFlags:
    json: bool = False
    """Print the result as JSON."""
    quiet: Annotated[bool, Parameter(alias="-q")] = False
    """No progress, notes or summary."""
    storage_options: Annotated[list[str] | None, Parameter(metavar="KEY=VALUE")] = None
    """For fsspec: KEY=VALUE, or a JSON object. Repeatable."""


@Parameter(name="*", group=RUNNING)
@dataclass(frozen=True)
class ClusterFlags:
    scheduler: Annotated[str | None, Parameter(metavar="ADDRESS")] = None
    """A Dask scheduler's address or scheduler file. Default: threads in this process."""
    workers: int | None = None
    """Start this many worker processes on this machine."""
    memory_limit: Annotated[str | None, Parameter(metavar="SIZE")] = None
    """For each worker, such as 2GB."""
