"""Arrow arrays of text, and the numbers in them. No I/O.

`pa.array`, `pa.scalar` and Python values as kernel arguments import pandas, so constants come from `strings`.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dnorm.files.csv.options import CsvOptions

MISSING = (
    *(
        "",
        "NA",
        "na",
        "N/A",
        "n/a",
        "N/a",
        "n.a.",
        "#N/A",
        "#NA",
        "<NA>",
        "NaN",
        "nan",
        "NAN",
        "-nan",
        "-NaN",
    ),
    *("NULL", "Null", "null", "None", "none", "\\N", "?", "-", "--", ".", "..", "\u2013", "\u2014"),
)
OTHER = {".": ",", ",": "."}
_SPACES = " \u00a0\u202f\u2009"


@lru_cache
def strings(*values: str) -> pa.Array:
    encoded = [value.encode() for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(values), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def _offsets(text: pa.Array) -> NDArray[np.int32]:
    return np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)


def bytes_of(text: pa.Array) -> bytes:
    """All the cells, end to end: searching these is many times faster than any kernel."""
    offsets = _offsets(text)
    return bytes(memoryview(text.buffers()[2] or b"")[offsets[0] : offsets[-1]])


def translate(text: pa.Array, old: bytes, new: bytes) -> pa.Array:
    valid, offsets, data = text.buffers()
    data = pa.py_buffer(bytes(data or b"").translate(bytes.maketrans(old, new)))
    return pa.Array.from_buffers(pa.string(), len(text), [valid, offsets, data], offset=text.offset)


def blank_out(values: pa.Array, where: pa.Array) -> pa.Array:
    return pc.if_else(where, pa.nulls(1, values.type)[0], values) if where.true_count else values


@cache
def number_pattern(decimal: str, thousands: str | None = None) -> str:
    marks = OTHER[decimal] + _SPACES + "'\u2019" if thousands is None else thousands.replace(" ", _SPACES)
    # Indian numbers have groups of two before the last group of three.
    grouped = "".join(rf"|[1-9]\d{{0,2}}(?:[{m}]\d{{3}})*[{m}]\d{{3}}" for m in marks)
    grouped += r"|[1-9]\d?(?:,\d\d)+,\d{3}" if "," in marks else ""
    digits = rf"(?:(?:\d+{grouped})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?"
    return f"^[+\u2212-]?(?:{digits}|(?i:inf|infinity))$"


def _present(text: pa.Array, options: CsvOptions) -> pa.Array:
    """The cells without spaces around them, and null where they spell a missing value."""
    data = np.frombuffer(bytes_of(text), np.uint8)
    if not len(data):
        return text
    if data.min() <= ord(" ") or data.max() > 127:
        text = pc.utf8_trim(text, _SPACES + "\t")
    return blank_out(text, pc.is_in(text, strings(*MISSING, *options.na_values)))


def _cast(text: pa.Array, decimal: str) -> pa.Array | None:
    """The numbers, if every cell is one that Arrow reads."""
    if decimal == ",":
        text = translate(text, b",.", b".!")
    data = bytes_of(text)
    # Arrow would take 0x1F and nan(1).
    if any(mark in data for mark in b"xX(") and pc.match_substring_regex(text, "[xX(]").true_count:
        return None
    fraction = "." in (text[0].as_py() or "")
    for kind in (pa.float64(),) if fraction else (pa.int64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            text[:32].cast(kind)  # A cast is slow to fail: it builds an error for every bad cell.
            values = text.cast(kind)
            if b"+" in data and b"." not in data and pc.starts_with(text, "+").true_count:
                return _cast(pc.ascii_ltrim(text, "+"), ".")  # Arrow reads +1 only as a float.
            return values
    return None


def _plain(text: pa.Array, decimal: str) -> pa.Array:
    """Cells that match `number_pattern`, as Arrow spells them."""
    text = pc.replace_substring_regex(text, f"[{OTHER[decimal]}{_SPACES}'\u2019]", "")
    return translate(pc.replace_substring(text, "\u2212", "-"), b",", b".")


def _without_codes(values: pa.Array, options: CsvOptions) -> pa.Array:
    """`--na-values -200` means -200.0 too."""
    for code in options.na_values:
        with suppress(pa.ArrowInvalid):
            number = strings(code.replace(",", "."))
            if values.type == pa.int64():
                number = pc.replace_substring_regex(number, r"\.0*$", "")
            values = blank_out(values, pc.equal(values, number.cast(values.type)[0]))
    return values


def to_numbers(text: pa.Array, decimal: str, options: CsvOptions) -> pa.Array | None:
    """int64 or float64, or None if a cell is neither a number nor missing."""
    text = _present(text, options)
    values = _cast(text, decimal)
    if values is None:
        if pc.match_substring_regex(text, number_pattern(decimal, options.thousands)).false_count:
            return None
        values = _cast(_plain(text, decimal), ".")
    return _without_codes(values, options)


@dataclass(frozen=True)
class Tally:
    """What some cells of a column are under one decimal mark. Tallies of consecutive rows add up."""

    numbers: int = 0
    words: int = 0
    word: tuple[int, str] | None = None
    """The first cell that is no number, and its row from 0."""
    marked: tuple[int, str] | None = None
    """The first cell whose value depends on the decimal mark."""
    fraction: bool = False
    """int64 cannot hold the numbers."""
    zeros: bool = False
    """A number has leading zeros."""
    long: bool = False
    """An integer has more digits than float64 keeps."""
    sum: float = 0.0
    last: float = 0.0
    """The number in the last row, to tell a row of totals."""

    def __add__(self, later: Tally) -> Tally:
        return Tally(
            self.numbers + later.numbers,
            self.words + later.words,
            self.word or later.word,
            self.marked or later.marked,
            self.fraction or later.fraction,
            self.zeros or later.zeros,
            self.long or later.long,
            self.sum + later.sum,
            later.last,
        )


def _first(text: pa.Array, where: pa.Array, row: int) -> tuple[int, str] | None:
    if not where.true_count:
        return None
    index = pc.indices_nonzero(where)[0].as_py()
    return row + index, text[index].as_py()[:80]


def _has_zeros(text: pa.Array) -> bool:
    offsets, data = _offsets(text), np.frombuffer(bytes_of(text) + b"   ", np.uint8)
    padded = (data[:-1] == ord("0")) & (data[1:] - np.uint8(ord("0")) < 10)
    padded[:-1] |= (data[:-2] == ord("-")) & padded[1:]
    starts = offsets[:-1] - offsets[0]
    at = np.flatnonzero(padded.take(starts))
    # The digit after the zero may belong to the next cell.
    return bool((offsets[at + 1] - offsets[at] > 1 + (data[starts[at]] == ord("-"))).any())


def _has_long(text: pa.Array, values: pa.Array) -> bool:
    numbers = np.frombuffer(values.buffers()[1], "i8" if values.type == pa.int64() else "f8", len(values))
    if numbers.min() > -(2**53) and numbers.max() < 2**53:
        return False
    cells = (cell.as_py() for cell in text.filter(pc.match_substring_regex(text, r"^[+-]?\d{16,}$")))
    return any(Decimal(cell) not in (Decimal(float(cell)), Decimal(repr(float(cell)))) for cell in cells)


def _count(text: pa.Array, values: pa.Array, marked: tuple[int, str] | None) -> Tally:
    numbers, fraction = len(values) - values.null_count, values.type == pa.float64()
    total, last = pc.sum(values).as_py() or 0, values[-1].as_py() or 0
    return Tally(numbers, 0, None, marked, fraction, _has_zeros(text), _has_long(text, values), total, last)


def _examine_slowly(text: pa.Array, row: int, decimal: str, options: CsvOptions) -> Tally:
    fits = pc.match_substring_regex(text, number_pattern(decimal, options.thousands))
    if fits.false_count:
        return Tally(fits.true_count, fits.false_count, _first(text, pc.invert(fits), row))
    plain = _plain(text, decimal)
    return _count(plain, _cast(plain, "."), _first(text, pc.match_substring_regex(text, "[.,]"), row))


def examine(
    source: pa.Array, row: int, marks: Sequence[str], options: CsvOptions
) -> tuple[dict[str, Tally], pa.Array | None, str]:
    """A tally for each decimal mark in `marks`; the numbers, if they came cheaply; and how they were read.

    That is a decimal mark, "whole" for integers, "exact" for integers that print as the same text, or "text".
    """
    text = source
    values = None if options.na_values else _cast(text, marks[0])
    if values is None or b"n" in (data := bytes_of(text)) or b"N" in data:
        text = _present(source, options)
        values = _cast(text, marks[0])
    decimal = marks[0]
    if values is None and len(marks) > 1 and marks[1].encode() in bytes_of(text):
        decimal, values = marks[1], _cast(text, marks[1])
    if values is None:
        slow = marks if any(mark in bytes_of(text) for mark in b".,") else marks[:1]
        found = {mark: _examine_slowly(text, row, mark, options) for mark in slow}
        return dict.fromkeys(marks, found[marks[0]]) | found, None, "text"
    values, data = _without_codes(values, options), bytes_of(text)
    if values.type == pa.int64() or decimal.encode() not in data:
        tally = _count(text, values, None)
        exact = not (tally.fraction or tally.zeros or options.na_values or b"-0" in data or b"+" in data)
        exact = exact and text.equals(source)
        return dict.fromkeys(marks, tally), values, "exact" if exact else "whole"
    tallies = {}
    if OTHER[decimal] in marks:
        # One cell such as 1.5 rules the other mark out, and there is nearly always one near the top.
        other = OTHER[decimal]
        fits = re.compile(number_pattern(other, options.thousands)).match
        top = ((row + index, cell.as_py()) for index, cell in enumerate(text[:64]) if cell.is_valid)
        word = next((found for found in top if not fits(found[1])), None)
        tallies[other] = Tally(0, 1, word) if word else _examine_slowly(text, row, other, options)
    marked = next((tally.marked or tally.word for tally in tallies.values()), None)
    return {**tallies, decimal: _count(text, values, marked)}, values, decimal
