"""The ways that a column reaches the output: copied, rewritten page by page, expanded to rows, or decoded."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from dnorm.engine.containers.arrow import ArrowTable, validity
from dnorm.files.parquet import pages as page
from dnorm.files.parquet.codecs import Packer
from dnorm.files.parquet.decode import decode
from dnorm.files.parquet.encode import NewChunk, Piece
from dnorm.files.parquet.groups import RowGroup
from dnorm.files.parquet.pages import read_pages, scratch
from dnorm.files.parquet.repack import repack
from dnorm.files.parquet.values import ColumnReader
from dnorm.files.parquet.whole import whole_column
from dnorm.files.partitions import with_keys
from dnorm.model.apply import Ledger, Mapped, Transform
from dnorm.model.ops import Groups
from dnorm.model.values import BLOCK, Array, Ints

Pieces = Iterator[tuple[int, list[Piece]]]
"""Bytes for the chunk with that number. They must be used before the next ones are asked for."""


def new_chunks(
    groups: Sequence[RowGroup], column: str, transform: Transform, dtype: np.dtype[Any], codec: int | None
) -> list[NewChunk]:
    source = groups[0].chunks[groups[0].source.layout.leaves[transform.sources[column]].number]
    packer = Packer(source.codec if codec is None else codec)
    return [NewChunk(transform.targets[column], dtype, packer, group.rows) for group in groups]


def copied(groups: Sequence[RowGroup], number: int) -> Pieces:
    """A column's bytes as they are. Its page headers and checksums are checked on the way."""
    for data, table in read_pages([group.chunks[number] for group in groups]):
        spans: dict[int, list[int]] = {}
        for chunk, start, _, stop in table[:, : page.TYPE].tolist():
            spans.setdefault(chunk, [start, stop])[1] = stop
        for chunk, (start, stop) in spans.items():
            yield chunk, [data.data[start:stop]]


def paged(
    groups: Sequence[RowGroup], column: str, new: Sequence[NewChunk], transform: Transform, ledger: Ledger
) -> Pieces:
    """Transforms dictionary entries and plain values. Indices and levels are carried over."""
    reader, dtype = ColumnReader(groups, transform.sources[column]), new[0].dtype
    dictionaries: list[Mapped] = []
    for pages, inflated, x, entries in reader:
        y = transform.map(column, np.asarray(x, np.float64), 0, scratch("results", len(x), dtype), count_clips=True)
        transform.judge(column, y, ledger)
        if len(entries):
            out = np.empty(len(entries), dtype)
            dictionaries.append(transform.map(column, np.asarray(entries, np.float64), 0, out, count_clips=True))
        values = y.values.view(np.uint8).data
        words = dictionaries[-1].values.view(np.uint8).data if len(entries) else values[:0]
        data, pieces, counts = pages.data.data, dict[int, list[Piece]](), [0] * len(new)
        for row in pages.table.tolist():
            number, size = row[page.CHUNK], row[page.COUNT] * dtype.itemsize
            if row[page.TYPE] == page.DICTIONARY:
                encoded, words = new[number].dictionary(words[:size], row[page.ENCODING]), words[size:]
            elif row[page.ENCODING] == page.PLAIN:
                holder = inflated.data if row[page.TYPE] == page.DATA and row[page.INFLATED] else data
                levels = holder[row[page.LEVELS_AT] :][: row[page.LEVELS]]
                encoded, values = (
                    new[number].values(row[page.ROWS], row[page.COUNT], levels, values[:size]),
                    values[size:],
                )
                counts[number] += row[page.COUNT]
            elif (packer := new[number].packer).codec == reader.chunks[number].codec:
                encoded = new[number].indices(row, [data[row[page.BODY] : row[page.STOP]]], bool(row[page.PACKED]))
            else:
                encoded = new[number].indices(row, repack(row, data, reader.chunks[number], packer), bool(packer.codec))
            pieces.setdefault(number, []).extend(encoded)
        _observe(new, y.values, np.array(counts))
        yield from pieces.items()
    _finish(reader, column, dictionaries, new, transform, ledger)


def _finish(
    reader: ColumnReader,
    column: str,
    dictionaries: list[Mapped],
    new: Sequence[NewChunk],
    transform: Transform,
    ledger: Ledger,
) -> None:
    """Only now is it known which dictionary entries rows use, and only those count."""
    if dictionaries:
        counts, sizes, start = reader.counts, reader.state[:, 1], 0
        for mapped in dictionaries:
            transform.judge(column, mapped, ledger, counts[start : (start := start + len(mapped.values))])
        values = np.concatenate([m.values for m in dictionaries]) if len(dictionaries) > 1 else dictionaries[0].values
        if np.count_nonzero(counts) < len(counts):
            used = np.flatnonzero(counts)
            values, sizes = values[used], np.diff(used.searchsorted(np.cumsum(sizes)), prepend=0)
        _observe(new, values, sizes)
    for chunk, nulls in zip(new, reader.state[:, 2].tolist(), strict=True):
        chunk.nulls = nulls
        ledger.counts[column, "missing"] += nulls


def _observe(new: Sequence[NewChunk], values: Array, sizes: Ints) -> None:
    """Gives each chunk the extremes of its share of `values`."""
    if len(values):
        owners = np.flatnonzero(sizes)
        starts = (np.cumsum(sizes) - sizes)[owners]
        lows, highs = (
            np.minimum.reduceat(values, starts).tolist(),
            np.maximum.reduceat(values, starts).tolist(),
        )
        for owner, low, high in zip(owners.tolist(), lows, highs, strict=True):
            new[owner].observe(low, high)


def expanded(
    window: Sequence[RowGroup],
    column: str,
    new: Sequence[NewChunk],
    groups: Groups,
    transform: Transform,
    ledger: Ledger,
) -> Pieces:
    """Transforms a whole column row by row, each in its group, and encodes it anew."""
    name = transform.sources[column]
    x, valid = whole_column(window, name)
    x, y = np.asarray(x), scratch("results", len(x), new[0].dtype)
    for start in range(0, len(x), BLOCK // 4):
        rows = slice(start, start + BLOCK // 4)
        own = groups if isinstance(groups, int) else groups[rows]
        transform.judge(column, transform.map(column, x[rows], own, y[rows], count_clips=True), ledger)
    optional, done = window[0].source.layout.leaves[name].optional, 0
    for number, chunk in enumerate(new):
        rows = slice(done, done := done + chunk.rows)
        yield number, chunk.rows_of(y[rows], None if valid is None else valid[rows], optional)


def decoded(
    group: RowGroup, new: Mapping[str, NewChunk], transform: Transform, ledger: Ledger
) -> Iterator[tuple[str, list[Piece]]]:
    """Columns too long to hold, or that need each other, in batches: by the model's column, bytes that stay valid."""
    by, leaves = transform.fitted.options.by, group.source.layout.leaves
    dtypes = {column: chunk.dtype for column, chunk in new.items()}
    for batch in decode([group], [*(transform.sources[column] for column in new), *by], by):
        table = ArrowTable(with_keys(batch, group.source.file, by))
        for column, values in table.results(transform, ledger=ledger, dtypes=dtypes).items():
            source = batch[name := transform.sources[column]]
            yield (
                column,
                new[column].rows_of(values, validity(source) if source.null_count else None, leaves[name].optional),
            )
