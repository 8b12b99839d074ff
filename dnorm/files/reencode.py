"""Whole rows decoded, transformed and encoded again: for CSV on either side, and Parquet that cannot be spliced."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import IO, Any

import numpy as np
import pyarrow as pa

from dnorm.engine.containers.arrow import ArrowTable, like
from dnorm.engine.containers.schema import output_schema
from dnorm.errors import DataError
from dnorm.files.outputs import Piece
from dnorm.files.parquet import codecs, decode
from dnorm.files.parquet.footer import INT96
from dnorm.files.parquet.groups import ParquetSlice
from dnorm.files.parquet.tables import write_parquet
from dnorm.files.partitions import with_keys
from dnorm.model.apply import Ledger, Transform


def reencode(
    piece: Piece, sink: IO[bytes], transform: Transform, dtypes: Mapping[str, np.dtype[Any]], ledger: Ledger
) -> int:
    """Gives the number of rows."""
    first, columns, rows = piece.slices[0], pa.schema(piece.schema), 0
    if isinstance(first, ParquetSlice):
        # INT96 reaches years that nanoseconds do not.
        old_times = [name for name, leaf in first.layout.leaves.items() if leaf.physical == INT96]
        fields = [field.with_type(pa.timestamp("us")) if field.name in old_times else field for field in columns]
        columns, pairs = pa.schema(fields, columns.metadata), _from_parquet(piece, transform)
    else:
        old_times, pairs = [], _from_text(piece, transform)
        from dnorm.files.csv.slices import INEXACT

        as_text = {field.name for field in columns if piece.format == "csv" or INEXACT in (field.metadata or {})}
        columns = pa.schema([(field.name, pa.string() if field.name in as_text else field.type) for field in columns])
    schema = output_schema(columns, transform, dtypes)

    def batches() -> Iterator[pa.RecordBatch]:
        nonlocal rows
        for typed, kept in pairs:
            results = ArrowTable(typed).results(transform, ledger=ledger, dtypes=dtypes)
            new = {transform.targets[c]: like(typed[transform.sources[c]], y) for c, y in results.items()}
            rows += kept.num_rows
            yield _conform(kept, new, schema)

    if piece.format == "csv":
        from dnorm.files.csv.write import write_csv

        write_csv(batches(), schema, sink, piece.style, piece.name, piece.number == 0)
    else:
        used = first.codecs() if isinstance(first, ParquetSlice) and not piece.style else []
        compression = piece.style or (used and codecs.NAMES.get(used[0])) or "snappy"
        write_parquet(batches(), schema, [*transform.targets.values()], sink, compression, bool(old_times))
    return rows


Pairs = Iterator[tuple[pa.RecordBatch, pa.RecordBatch]]
"""The same rows twice: as the transform reads them, and as the columns that it leaves alone are written."""


def _from_parquet(piece: Piece, transform: Transform) -> Pairs:
    names = [*pa.schema(piece.schema).names, *transform.fitted.options.by]
    for source in piece.slices:
        for read in decode.read(source):
            yield (batch := with_keys(read, source.file, names)), batch


def _from_text(piece: Piece, transform: Transform) -> Pairs:
    options, verbatim = transform.fitted.options, piece.format == "csv"
    names = [*pa.schema(piece.schema).names, *options.by]
    for source in piece.slices:
        originals = source.read_for((), verbatim)  # read only for a suffix, which keeps the scaled columns too
        for read in source.read_for(transform.sources.values(), verbatim):
            batch = with_keys(read, source.file, names)
            kept = with_keys(next(originals), source.file, names) if options.suffix else batch
            if verbatim:
                batch, kept = source.typed(batch, options.by), source.marked(kept, piece.style.decimal)
            yield batch, kept
        source.release()


def _conform(batch: pa.RecordBatch, new: Mapping[str, pa.Array], schema: pa.Schema) -> pa.RecordBatch:
    columns, names = [], batch.schema.names
    for number, (name, kind) in enumerate(zip(schema.names, schema.types, strict=True)):
        column = new[name] if name in new else batch.column(number if names[number : number + 1] == [name] else name)
        try:
            columns.append(column if column.type == kind else column.cast(kind))
        except pa.ArrowException as error:
            raise DataError(
                f"Column {name!r} is {column.type} here, and would lose something as the {kind} of other files "
                f"({error}). Write to a folder, where each file keeps its type."
            ) from None
    return pa.RecordBatch.from_arrays(columns, schema=schema)
