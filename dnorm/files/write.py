"""The tasks that write: pieces of output into the staging folder, and pieces joined into files."""

from __future__ import annotations

import json
import shutil
import uuid
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import IO, Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from dnorm.engine.containers.arrow import ArrowTable, like, output_schema
from dnorm.errors import DataError
from dnorm.files.dataset import blamed
from dnorm.files.outputs import Piece
from dnorm.files.parquet import codecs, decode
from dnorm.files.parquet.groups import ParquetSlice, slices_of
from dnorm.files.parquet.splice import Splicer
from dnorm.files.parquet.writer import Writer
from dnorm.files.partitions import with_keys
from dnorm.files.store import Location
from dnorm.files.table import File
from dnorm.model.apply import Ledger, Transform, Watch

ROW_GROUP_BYTES = 32 << 20


class Watcher(Protocol):
    """Gathers something from the values of a run as they are written."""

    def start(self, transform: Transform) -> Watch: ...

    def finish(self, watch: Any) -> Any:
        """What one task gathered, as JSON: it is kept with the task's receipt, for a run that resumes."""

    def merge(self, gathered: Sequence[Any]) -> Any: ...


@dataclass(frozen=True)
class Writing:
    """What all tasks share."""

    transform: Transform
    dtypes: Mapping[str, np.dtype[Any]]
    stage: Location
    done: frozenset[str]
    """The receipts that an earlier attempt left."""
    watcher: Watcher | None = None


@dataclass
class Receipt:
    pieces: list[tuple[str, str, int]] = field(default_factory=list)
    """For each piece in order: its output file, its name in the staging folder, and its size."""
    rows: int = 0
    counts: list[tuple[str, str, int]] = field(default_factory=list)
    watched: Any = None
    resumed: int = 0


def write_task(task: tuple[int, Sequence[Piece]], writing: Writing) -> Receipt:
    """Every attempt writes under new names and the receipt comes last, so a task may run twice."""
    number, pieces = task
    place = writing.stage / f"{number}.receipt"
    if place.name in writing.done:
        return Receipt(**json.loads(place.read()) | {"resumed": 1})
    rows = [(piece, source) for piece in pieces for source in piece.slices]
    receipt: Receipt = blamed(lambda some: _write(some, writing), rows, lambda row: row[1].file)
    place.write(json.dumps(vars(receipt)).encode())
    return receipt


def merge_receipts(writing: Writing, *receipts: Receipt) -> Receipt:
    counts = Counter[tuple[str, str]]()
    for column, kind, count in (entry for receipt in receipts for entry in receipt.counts):
        counts[column, kind] += count
    return Receipt(
        [piece for receipt in receipts for piece in receipt.pieces],
        sum(receipt.rows for receipt in receipts),
        [(*key, count) for key, count in counts.items()],
        writing.watcher and writing.watcher.merge([receipt.watched for receipt in receipts]),
        sum(receipt.resumed for receipt in receipts),
    )


def join_task(output: tuple[str, Sequence[tuple[str, int]]], stage: Location) -> tuple[str, int]:
    """Joins the pieces of one output, each a whole file of the given format. Gives the new name and size."""
    format, pieces = output
    joined = _new_name(stage)
    with joined.create() as sink:
        if format == "csv":
            for name, _ in pieces:
                with (stage / name).open() as source:
                    shutil.copyfileobj(source, sink, 4 << 20)
            return joined.name, sink.tell()
        slices = [piece for name, size in pieces for piece in slices_of(File(stage / name, name, size, ""))]
        writer = Writer(sink, slices[0].layout)
        Splicer(None, {}, Ledger()).write(slices, ((source, writer) for source in slices))
        writer.close()
        return joined.name, writer.position


def _new_name(stage: Location) -> Location:
    return stage / f"{uuid.uuid4().hex}.part"


def _write(rows: Sequence[tuple[Piece, Any]], writing: Writing) -> Receipt:
    ledger = Ledger(watch=writing.watcher.start(writing.transform) if writing.watcher else None)
    pieces = {id(piece): piece for piece, _ in rows}
    slices: dict[int, list[Any]] = {key: [] for key in pieces}
    for piece, source in rows:
        slices[id(piece)].append(source)
    places = {key: _new_name(writing.stage) for key in pieces}
    spliced = [(places[key], slices[key]) for key, piece in pieces.items() if piece.schema is None]
    written = _splice(spliced, Splicer(writing.transform, writing.dtypes, ledger))
    for key, piece in pieces.items():
        if piece.schema is not None:
            with places[key].create() as sink:
                written[places[key].name] = _encode(piece, slices[key], sink, writing, ledger), sink.tell()
    return Receipt(
        [(piece.name, places[key].name, written[places[key].name][1]) for key, piece in pieces.items()],
        sum(count for count, _ in written.values()),
        [(*key, count) for key, count in ledger.counts.items() if count],
        writing.watcher and writing.watcher.finish(ledger.watch),
    )


def _splice(files: Sequence[tuple[Location, Sequence[ParquetSlice]]], splicer: Splicer) -> dict[str, tuple[int, int]]:
    """Writes the files in turn, from one stream of row groups. Gives the rows and bytes of each."""
    written = {}

    def writers() -> Generator[tuple[ParquetSlice, Writer], None, None]:
        for place, slices in files:
            with place.create() as sink:
                writer = splicer.writer(sink, slices[0].layout)
                yield from ((source, writer) for source in slices)
                writer.close()
            written[place.name] = writer.rows, writer.position

    with closing(writers()) as turns:
        splicer.write([source for _, slices in files for source in slices], turns)
    return written


def _encode(piece: Piece, slices: Sequence[Any], sink: IO[bytes], writing: Writing, ledger: Ledger) -> int:
    """Decodes, transforms and encodes whole rows. Gives their number."""
    transform, source_schema = writing.transform, pa.schema(piece.schema)
    from_text = not isinstance(slices[0], ParquetSlice)
    verbatim = from_text and piece.format == "csv"
    if from_text:
        source_schema = pa.schema([(f.name, pa.string() if verbatim else f.type) for f in source_schema])
    schema, rows = output_schema(source_schema, transform, writing.dtypes), [0]
    numbers, by = [*transform.sources.values()], transform.fitted.options.by

    def batches() -> Iterator[pa.RecordBatch]:
        for source in slices:
            for read in source.read_for(numbers, verbatim) if from_text else decode.read(source):
                batch = with_keys(read, source.file, [*source_schema.names, *by])
                table = ArrowTable(source.typed(batch, by) if verbatim else batch)
                results = table.results(transform, ledger=ledger, dtypes=writing.dtypes)
                new = {transform.targets[c]: like(batch[transform.sources[c]], y) for c, y in results.items()}
                if from_text and transform.fitted.options.suffix:  # the columns that are kept stay as they were
                    batch = with_keys(next(kept), source.file, source_schema.names)
                rows[0] += batch.num_rows
                yield _conform(batch, new, schema)

    kept = (batch for source in slices for batch in source.read_for((), verbatim))
    if piece.format == "csv":
        from dnorm.files.csv.write import write_csv

        write_csv(batches(), schema, sink, piece.style, piece.name, piece.number == 0)
    else:
        compression = piece.style or ("snappy" if from_text else codecs.NAMES.get(slices[0].codec(), "snappy"))
        _write_parquet(batches(), schema, sink, compression)
    return rows[0]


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


def _write_parquet(batches: Iterator[pa.RecordBatch], schema: pa.Schema, sink: IO[bytes], compression: str) -> None:
    # A small limit makes pyarrow give up early on a dictionary of distinct values, which is slow to build.
    with pq.ParquetWriter(
        sink, schema, compression=compression, dictionary_pagesize_limit=1 << 17, write_batch_size=1 << 13
    ) as writer:
        held: list[pa.RecordBatch] = []
        size = 0
        for batch in batches:
            held.append(batch)
            if (size := size + batch.get_total_buffer_size()) >= ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(held))
                held, size = [], 0
        if held:
            writer.write_table(pa.Table.from_batches(held))
