"""The tasks that write: pieces of output into the staging folder, and pieces joined into files."""

from __future__ import annotations

import shutil
import uuid
from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np

from dnorm.files import uploads
from dnorm.files.dataset import blamed
from dnorm.files.outputs import Piece
from dnorm.files.parquet import codecs
from dnorm.files.parquet.groups import ParquetSlice, slices_of
from dnorm.files.parquet.splice import Splicer
from dnorm.files.parquet.writer import Writer
from dnorm.files.publish import Destination
from dnorm.files.reencode import reencode
from dnorm.files.store import Location
from dnorm.files.table import File
from dnorm.model.apply import Ledger, Transform, Watch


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
    destination: Destination
    watcher: Watcher | None = None


@dataclass
class Receipt:
    pieces: list[tuple[str, str, int]] = field(default_factory=list)
    """For each piece in order: its output file, its name in the staging folder, and its size."""
    rows: int = 0
    counts: list[tuple[str, str, int]] = field(default_factory=list)
    watched: Any = None
    resumed: int = 0


class Split(NamedTuple):
    """An output file that was written in pieces."""

    target: Location
    format: str
    pieces: Sequence[tuple[str, int]]
    """The staged name and the size of each."""


def write_task(pieces: Sequence[Piece], writing: Writing) -> Receipt:
    """Every attempt writes under new names, so a task may run twice."""
    rows = [(piece, source) for piece in pieces for source in piece.slices]
    receipt: Receipt = blamed(lambda some: _write(some, writing), rows, lambda row: row[1].file)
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


def join_task(output: Split, stage: Location) -> tuple[str, int]:
    """Joins the pieces of one output, each a whole file of the given format. Gives the new name and size."""
    target, format, pieces = output
    total = sum(size for _, size in pieces)
    joined = _new_file(stage, target, total)
    with joined.create(total) as sink:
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


def _new_file(stage: Location, target: Location | None, size: int) -> Location | uploads.Upload:
    """Where to stage about `size` bytes, which are all of `target` or else a piece of some file."""
    if target and uploads.pays(target, size):
        return uploads.Upload(stage / f"{uuid.uuid4().hex}{uploads.TICKET}", target)
    return stage / f"{uuid.uuid4().hex}.part"


def _write(rows: Sequence[tuple[Piece, Any]], writing: Writing) -> Receipt:
    ledger = Ledger(watch=writing.watcher.start(writing.transform) if writing.watcher else None)
    pieces = {id(piece): piece for piece, _ in rows}
    slices: dict[int, list[Any]] = {key: [] for key in pieces}
    for piece, source in rows:
        slices[id(piece)].append(source)
    places = {
        key: _new_file(writing.stage, writing.destination.file(piece.name) if piece.alone else None, piece.size)
        for key, piece in pieces.items()
    }
    spliced = [(places[key], slices[key]) for key, piece in pieces.items() if piece.schema is None]
    codec = codecs.NUMBERS.get(rows[0][0].style) if spliced else None
    written = _splice(spliced, Splicer(writing.transform, writing.dtypes, ledger, codec))
    for key, piece in pieces.items():
        if piece.schema is not None:
            with places[key].create() as sink:
                count = reencode(replace(piece, slices=slices[key]), sink, writing.transform, writing.dtypes, ledger)
                written[places[key].name] = count, sink.tell()
    return Receipt(
        [(piece.name, places[key].name, written[places[key].name][1]) for key, piece in pieces.items()],
        sum(count for count, _ in written.values()),
        [(*key, count) for key, count in ledger.counts.items() if count],
        writing.watcher and writing.watcher.finish(ledger.watch),
    )


def _splice(
    files: Sequence[tuple[Location | uploads.Upload, Sequence[ParquetSlice]]], splicer: Splicer
) -> dict[str, tuple[int, int]]:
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
