"""A short cut for regular blocks, where every line has every cell and no quote is doubled. No I/O.

Arrow's parser, which reads all other blocks, takes five times as long over these.
"""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from dnorm.model.values import Ints
from dnorm.stats.jit import Bytes, Int32s, helper, kernel
from dnorm.stats.summary import starts_of
from dnorm.stats.words import EACH, U, load, store

QUOTE, RETURN, NEWLINE = b'"\r\n'
WORD, SAMPLE = 8, 1 << 15


def regular_columns(block: bytes, delimiter: str, width: int) -> list[pa.Array] | None:
    """The cells as text, with null for an empty one; or None if the block is not regular."""
    data = np.frombuffer(block, np.uint8)
    lines = int(np.count_nonzero(data == NEWLINE))
    if width < 2 or len(block) < max(WORD, lines * width) or not block.endswith(b"\n"):
        return None
    offsets, room, until = np.zeros((width, lines + 1), np.int32), np.zeros(width, np.int64), min(len(block), SAMPLE)
    while True:  # A sample tells how much room each column needs, and as a rule the first guess from it holds.
        starts = starts_of(room + WORD)
        text = np.empty(starts[-1], np.uint8)
        if (rows := _split(data, len(block), until, ord(delimiter), width, lines + 1, offsets, starts, text)) < 0:
            return None
        used = offsets[:, rows].astype(np.int64)
        if until == len(block) and (used <= room).all():
            break
        room, until = (used + used // 4 + WORD) * len(block) // max(until, used.sum()), len(block)
    offsets = offsets[:, : rows + 1]
    valid = np.packbits(offsets[:, 1:] != offsets[:, :-1], axis=1, bitorder="little")
    return [
        pa.Array.from_buffers(pa.string(), rows, [*map(pa.py_buffer, (bits, own, text[start : start + own[-1]]))])
        for bits, own, start in zip(valid, offsets, starts[:-1].tolist(), strict=True)
    ]


@helper()
def _equal(word: np.uint64, byte: int) -> np.uint64:
    """The top bit of the first byte of `word` that is `byte`, and perhaps of later ones."""
    zeros = word ^ EACH * U(byte)
    return (zeros - EACH) & ~zeros & EACH * U(0x80)


@kernel
def _split(
    data: Bytes,
    size: int,
    until: int,
    delimiter: int,
    width: int,
    stride: int,
    offsets: Int32s,
    starts: Ints,
    out: Bytes,
) -> int:
    """Copies the lines that start before `until` into their columns, a word at a time. Returns how many, or -1.

    The offsets are right even for a column that has run out of room.
    """
    at = rows = 0
    while at < until:
        for column in range(width):
            own = column * stride + rows
            length, base, last = int(np.int64(offsets[own])), starts[column], starts[column + 1] - WORD
            quoted = data[at] == QUOTE
            if quoted:
                at += 1
            while True:
                if at + WORD <= size:
                    word = U(load(data, at))
                elif at < size:
                    word = U(load(data, size - WORD)) >> U(8 * (at + WORD - size))
                else:
                    return -1
                store(out, base + length if base + length < last else last, int(np.int64(word)))
                ends = (
                    _equal(word, QUOTE)
                    if quoted
                    else _equal(word, delimiter) | _equal(word, NEWLINE) | _equal(word, RETURN)
                )
                if ends:
                    break
                at, length = at + WORD, length + WORD
            before = int(np.int64(((ends & (~ends + U(1))) >> U(7)) * U(0x0001020304050607) >> U(56)))
            at, offsets[own + 1] = at + before + quoted, length + before
            if column == width - 1 and data[at] == RETURN:
                at += 1
            if data[at] != (NEWLINE if column == width - 1 else delimiter):
                return -1
            at += 1
        rows += 1
    return rows
