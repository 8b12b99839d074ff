"""Which files a job will write, and how the writing is cut into tasks. Nothing is written here."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import pyarrow as pa

from dnorm.engine.containers.arrow import with_wide_indices
from dnorm.engine.containers.schema import pandas_indexes
from dnorm.errors import DataError, OutputError, RecipeError
from dnorm.files.dataset import PART_FILES, Dataset
from dnorm.files.listing import ENDING, Format, format_of
from dnorm.files.parquet import codecs
from dnorm.files.parquet.footer import COLUMN_ORDERS, CREATED_BY, SCHEMA
from dnorm.files.table import runs

FORMATS = ("parquet", "csv", "tsv")
WHOLE_BYTES = 64 << 20, 2 << 30
"""An output of more than an eighth of the job, within these sizes, is written in pieces and then joined."""


@dataclass(frozen=True)
class Piece:
    """Consecutive rows of one output file."""

    name: str
    """The file's path below the destination folder; or its name, if it is the destination."""
    format: Format
    slices: Sequence[Any]
    schema: pa.Schema | None
    """The columns to decode the rows to, or None to splice Parquet without decoding it."""
    style: Any = None
    """Parquet's compression (None: the source's), or CSV's dialect."""
    number: int = 0
    alone: bool = True
    """Whether it is the whole file."""

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self.slices)


def check_choices(single: str | None, format: str | None, compression: str | None) -> None:
    if format not in (None, *FORMATS):
        raise RecipeError(f"format must be one of {', '.join(FORMATS)}, not {format!r}.")
    if single and format and (format == "parquet") != (format_of(single) == "parquet"):
        raise RecipeError(f"{single} does not go with format {format}. Leave format out, or name a folder.")
    if compression not in (None, *codecs.NAMES.values()):
        raise RecipeError(f"compression must be one of {', '.join(dict.fromkeys(codecs.NAMES.values()))}.")


def plan_outputs(dataset: Dataset, single: str | None, format: str | None, compression: str | None) -> list[Piece]:
    """`single` is the name of the one file to write; without it, a folder mirrors the source."""
    slices: Sequence[Any] = dataset.survey.slices
    if single:
        schema = dataset.schema
        for name, kind in dataset.keys.items():
            schema = schema if name in schema.names else schema.append(pa.field(name, kind))
        files = [(single, format_of(single), slices, schema)]
    else:
        kind = dataset.listing.format if format is None else "parquet" if format == "parquet" else "csv"
        files = [
            (_renamed(name, format), kind, list(own), _widened(dataset.survey.schemas[name], dataset.schema))
            for name, own in groupby(slices, lambda piece: piece.file.relative)
        ]
    if len(names := {name: own for name, _, own, _ in files}) < len(files):
        name, _, own, _ = next(file for file in files if names[file[0]] is not file[2])
        raise OutputError(f"Both {own[0].file} and {names[name][0].file} would be written as {name}. Rename one.")
    limit = min(max(dataset.size // 8, WHOLE_BYTES[0]), WHOLE_BYTES[1])
    pieces = []
    for name, kind, own, schema in files:
        if kind == "csv" or own[0].file is not own[-1].file:
            _check_no_range_index(dataset, own)
        if kind == "csv":
            if compression:
                raise RecipeError("compression is for Parquet output. For CSV, end the file's name in .gz.")
            from dnorm.files.csv.write import check_writable

            check_writable(schema)
            whole = Piece(name, "csv", own, schema, getattr(own[0], "dialect", None))
        else:
            spliced = dataset.listing.format == "parquet" and _can_splice(own, schema, compression)
            if not spliced and own[0].file is not own[-1].file:
                schema = pa.schema(
                    [field.with_type(with_wide_indices(field.type)) for field in schema], schema.metadata
                )
            whole = Piece(name, "parquet", own, None if spliced else schema, compression)
        cut = [own] if whole.size <= limit else runs(own, lambda piece: piece.size, dataset.part_bytes)
        pieces += [replace(whole, slices=run, number=number, alone=len(cut) == 1) for number, run in enumerate(cut)]
    return pieces


def plan_tasks(dataset: Dataset, pieces: Sequence[Piece]) -> list[list[Piece]]:
    """Only small pieces share a task, so that little is lost with an interrupted one."""
    size = min(dataset.part_bytes, 32 << 20)
    return runs(pieces, lambda piece: max(piece.size, size // PART_FILES), size)


def _check_no_range_index(dataset: Dataset, slices: Sequence[Any]) -> None:
    """pandas keeps consecutive ids in a file's metadata, where they hold only for that file, as Parquet."""
    for piece in slices:
        for index in pandas_indexes(dataset.survey.schemas[piece.file.relative]):
            if isinstance(index, dict) and index.get("name") is not None:
                raise DataError(
                    f"{piece.file} keeps its pandas index {index['name']!r} outside its columns, so this output would "
                    "lose it. Write Parquet to a folder, or save the source with index=True."
                )


def _renamed(name: str, format: str | None) -> str:
    if format is None or re.search(rf"\.{format}(\.\w+)?$", name, re.IGNORECASE):
        return name
    stem = ENDING.sub("", name) if format_of(name) else posixpath.splitext(name)[0]
    return f"{stem}.{format}"


def _widened(own: pa.Schema, unified: pa.Schema) -> pa.Schema:
    """Readers take their columns from the first file, so every file gets all of them. Its own keep their types."""
    if own is unified or own.equals(unified):
        return own
    types = {field.name: field for field in own if not pa.types.is_null(field.type)}
    return pa.schema([types.get(field.name, field) for field in unified], own.metadata)


def _can_splice(slices: Sequence[Any], schema: pa.Schema, compression: str | None) -> bool:
    first = slices[0].layout
    for layout in {piece.layout for piece in slices}:
        if not (layout.trusted and layout.schema.equals(schema)):
            return False
        if any(layout.fields.get(field) != first.fields.get(field) for field in (SCHEMA, CREATED_BY, COLUMN_ORDERS)):
            return False
    readable = {codecs.NONE, *codecs.INFLATE, codecs.NUMBERS.get(compression or "")}
    return compression is None or all(readable.issuperset(piece.codecs()) for piece in slices)
