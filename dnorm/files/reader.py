"""Byte ranges of one file. From an object store they are coalesced and fetched ahead, several at once."""

from __future__ import annotations

import io
from bisect import bisect_right
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

from dnorm.files.table import File
from dnorm.stats.summary import input_changed

BLOCK = 4 << 20
NEAR = 24 << 20
"""Bytes kept on either side of the last read."""
SMALL = 1 << 16


class Reader(io.RawIOBase):
    """Also a stream, for pyarrow."""

    def __init__(self, file: File) -> None:
        self.file, self.position = file, 0
        self._stream: Any = None
        self._blocks: list[tuple[int, int]] = []
        self._held: dict[int, Future[bytes] | bytes] = {}

    def expect(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Announces the (start, stop) ranges about to be read, roughly in the file's order."""
        wanted = sorted(ranges)
        self._blocks, self._held = [], {}
        if self.file.location.is_local and sum(stop - start for start, stop in wanted) > SMALL * len(wanted):
            return  # large local ranges are best read straight into the caller's buffer
        for start, stop in wanted:
            if self._blocks and start - self._blocks[-1][1] <= (stop - start) // 8:
                start, previous = self._blocks.pop()
                stop = max(stop, previous)
            self._blocks += [(at, min(at + BLOCK, stop)) for at in range(start, stop, BLOCK)]

    def read_at(self, start: int, size: int) -> bytes:
        if self.file.location.is_local and len(data := self._local(start).read(size)) == size:
            return data  # type: ignore[no-any-return]
        out = bytearray(size)
        self.fill(start, memoryview(out))
        return bytes(out)

    def fill(self, start: int, out: memoryview) -> None:
        while len(out):
            number = bisect_right(self._blocks, (start, 1 << 63)) - 1
            if number < 0 or start >= self._blocks[number][1]:
                size = self._fetch_into(start, out)
            else:
                piece = memoryview(self._block(number))[start - self._blocks[number][0] :][: len(out)]
                out[: (size := len(piece))] = piece
            if not size:
                raise input_changed(f"{self.file} is shorter than it was")
            start, out = start + size, out[size:]

    def _block(self, number: int) -> bytes:
        if not isinstance(block := self._held.get(number), bytes):
            start, stop = self._blocks[number]
            self._held = {n: held for n, held in self._held.items() if abs(self._blocks[n][0] - start) <= NEAR}
            if self.file.location.is_local:
                block = self._local(start).read(stop - start)
            else:
                for ahead, (at, to) in enumerate(self._blocks[number : number + 32], number):
                    if ahead not in self._held and at - start <= NEAR:
                        self._held[ahead] = fetchers().submit(self.file.location.read, at, to)
                block = self._held[number].result()  # type: ignore[union-attr]
            self._held[number] = block
        return block

    def _fetch_into(self, start: int, out: memoryview) -> int:
        if self.file.location.is_local:
            return self._local(start).readinto(out)  # type: ignore[no-any-return]
        data = self.file.location.read(start, start + len(out))[: len(out)]
        out[: len(data)] = data
        return len(data)

    def _local(self, start: int) -> Any:
        if self._stream is None:
            with self.file.location.guard("read"):
                self._stream = io.FileIO(self.file.location.path)
        self._stream.seek(start)
        return self._stream

    def readinto(self, out: Any) -> int:
        view = memoryview(out).cast("B")[: max(0, self.file.size - self.position)]
        self.fill(self.position, view)
        self.position += len(view)
        return len(view)

    def seek(self, offset: int, whence: int = 0) -> int:
        self.position = offset + (0, self.position, self.file.size)[whence]
        return self.position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._held = {}
        if self._stream is not None:
            self._stream.close()
        super().close()


@cache
def fetchers() -> ThreadPoolExecutor:
    """Threads that only wait for an object store."""
    return ThreadPoolExecutor(32, "dnorm-fetch")
