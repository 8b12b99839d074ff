"""What a file format tells the job about its files."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import pyarrow as pa

from dnorm.files.store import Location

T = TypeVar("T")


@dataclass(frozen=True)
class File:
    """One data file, as it was listed."""

    location: Location
    relative: str
    """Its path below the source folder, which a folder of output mirrors."""
    size: int
    version: str
    """Changes when the file is rewritten."""
    keys: tuple[tuple[str, int | str | None], ...] = ()
    """The Hive partition that it is in."""

    def __str__(self) -> str:
        return str(self.location)


class Slice(Protocol):
    """Consecutive rows of one file: the smallest thing that a task reads. It is sent to workers."""

    @property
    def file(self) -> File: ...

    @property
    def rows(self) -> int: ...

    @property
    def size(self) -> int:
        """About how many bytes it holds, to balance tasks."""


@dataclass(frozen=True)
class Survey:
    """The files' schemas, and their rows cut into slices."""

    schemas: Mapping[str, pa.Schema]
    """By `File.relative`."""
    slices: Sequence[Slice]
    """In row order, at least one for each file."""
    notes: Sequence[str] = ()
    """Choices that the reader made, for the summary."""
    reading: Mapping[str, Any] = field(default_factory=dict)
    """JSON that a model keeps, so that later input is read the same way."""


def runs(items: Iterable[T], size: Callable[[T], int], least: int) -> list[list[T]]:
    """Consecutive items, cut after each run reaches `least` in size."""
    found: list[list[T]] = []
    total = least
    for item in items:
        if total >= least:
            found.append([])
            total = 0
        found[-1].append(item)
        total += size(item)
    return found


def tables_of(batches: Iterable[pa.RecordBatch], least: int) -> Iterator[pa.Table]:
    """The batches' rows, in tables that each reach `least` bytes, but for the last. A cell counts for at least 8."""
    held: list[pa.RecordBatch] = []
    size = 0
    for batch in filter(len, batches):
        held.append(batch)
        if (size := size + max(batch.nbytes, 8 * batch.num_rows * batch.num_columns)) >= least:
            yield pa.Table.from_batches(held)
            held, size = [], 0
    if held:
        yield pa.Table.from_batches(held)
