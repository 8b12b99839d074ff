"""Arrow arrays of text, and the numbers in them. No I/O.

`pa.array`, `pa.scalar` and Python values as kernel arguments import pandas, so constants come from `strings`.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cache, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from dnorm.engine.containers.arrow import array_of, values_of
from dnorm.files.csv import lexer
from dnorm.files.csv.lexer import BLANK, EITHER, FOREIGN, FRACTION, INEXACT, MARKED, ODD, RESPELT, WORD, ZEROS
from dnorm.files.csv.options import CsvOptions
from dnorm.model.values import Floats, Ints
from dnorm.stats.jit import Bytes

MISSING = (
    *("", "NA", "na", "N/A", "n/a", "N/a", "n.a.", "#N/A", "#NA", "<NA>", "NaN", "nan", "NAN", "-nan", "-NaN"),
    *("NULL", "Null", "null", "None", "none", "\\N", "?", "-", "--", ".", "..", "\u2013", "\u2014", "\u2212"),
)
OTHER = {".": ",", ",": "."}
_SPACES = " \u00a0\u202f\u2009"
_INFINITE = [sign + word for sign in ("", "+", "-") for word in ("inf", "Inf", "INF", "infinity", "Infinity")]


@lru_cache
def strings(*values: str) -> pa.Array:
    encoded = [value.encode() for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(len(values), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded)))


def _offsets(text: pa.Array) -> NDArray[np.int32]:
    return np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)


def view_of(text: pa.Array) -> memoryview:
    """All the cells, end to end."""
    offsets = _offsets(text)
    return memoryview(text.buffers()[2] or b"")[offsets[0] : offsets[-1]]


def bytes_of(text: pa.Array) -> bytes:
    """Searching these is many times faster than any of Arrow's kernels."""
    return bytes(view_of(text))


def translate(text: pa.Array, old: bytes, new: bytes) -> pa.Array:
    valid, offsets, data = text.buffers()
    data = pa.py_buffer(bytes(data or b"").translate(bytes.maketrans(old, new)))
    return pa.Array.from_buffers(pa.string(), len(text), [valid, offsets, data], offset=text.offset)


@cache
def number_pattern(decimal: str, thousands: str | None = None) -> str:
    marks = OTHER[decimal] + _SPACES + "'\u2019" if thousands is None else thousands.replace(" ", _SPACES)
    # Indian numbers have groups of two before the last group of three.
    grouped = "".join(rf"|[1-9]\d{{0,2}}(?:[{m}]\d{{3}})*[{m}]\d{{3}}" for m in marks)
    grouped += r"|[1-9]\d?(?:,\d\d)+,\d{3}" if "," in marks else ""
    digits = rf"(?:(?:\d+{grouped})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?"
    return f"^[+\u2212-]?(?:{digits}|(?i:inf|infinity))$"


@cache
def _spellings(na_values: tuple[str, ...]) -> tuple[Bytes, Ints, Ints, Floats]:
    """The words that are no text, as `lex` takes them. 0 stands for missing."""
    words = dict.fromkeys(filter(None, (*MISSING, *na_values)), 0.0)
    words |= {word: float(word) for word in _INFINITE if word not in words}
    text, lengths = strings(*words), np.zeros(256, np.int64)
    for word in map(str.encode, words):
        lengths[word[0]] |= 1 << min(len(word), 62)
    ends = np.array([*_offsets(text), -1], np.int64)
    return np.frombuffer(bytes_of(text), np.uint8), ends, lengths, np.array([*words.values()])


def _plain(text: pa.Array, decimal: str) -> pa.Array:
    """Numbers with nothing but digits, a minus, the decimal mark and an exponent."""
    return pc.replace_substring_regex(text, f"[{OTHER[decimal]}{_SPACES}\t'\u2019+]", "")


@dataclass(frozen=True)
class _Lexed:
    """Cells under one decimal mark."""

    text: pa.Array
    decimal: str
    values: Floats
    kinds: Bytes
    flags: int

    def numbers(self, options: CsvOptions) -> pa.Array:
        valid = _booleans(self.kinds != BLANK).buffers()[1] if self.flags & BLANK else None
        if self.flags & INEXACT:
            text = _plain(self.text, self.decimal) if self.flags & RESPELT else self.text
            text = translate(text, b",", b".") if self.decimal == "," else text
            text = pa.Array.from_buffers(pa.string(), len(text), [valid, *text.buffers()[1:]])
            try:
                values = text.cast(pa.float64() if self.flags & FRACTION else pa.int64())
            except pa.ArrowInvalid:
                values = text.cast(pa.float64())
        else:
            plain = self.values if self.flags & FRACTION else self.values.astype(np.int64)
            values = array_of(plain, valid)
        for code in options.na_values:  # -200 means -200.0 too.
            with suppress(pa.ArrowInvalid):
                number = strings(code.replace(",", "."))
                if values.type == pa.int64():
                    number = pc.replace_substring_regex(number, r"\.0*$", "")
                values = pc.if_else(pc.equal(values, number.cast(values.type)[0]), pa.nulls(1, values.type)[0], values)
        return values


def _lex_once(text: pa.Array, decimal: str, options: CsvOptions) -> _Lexed:
    """`text` starts at the start of its buffers, and its nulls have no bytes."""
    data, offsets = np.frombuffer(text.buffers()[2] or b"", np.uint8), _offsets(text)
    values, kinds = np.empty(len(text)), np.empty(len(text), np.uint8)
    rules = ord(decimal), options.thousands in (None, OTHER[decimal]), *_spellings(options.na_values)
    flags = lexer.lex_short(data, offsets, len(text), ord(decimal), np.empty(2 * lexer.RUN, np.int64), values, kinds)
    if not kinds.all():
        flags |= lexer.lex(data, offsets, len(text), *rules, lexer.POWERS, values, kinds)
    return _Lexed(text, decimal, values, kinds, flags)


def _lex(text: pa.Array, decimal: str, options: CsvOptions) -> _Lexed:
    """Cells that the kernel cannot judge are spelt more plainly, and go through it again."""
    if not (found := _lex_once(text, decimal, options)).flags & ODD:
        return found
    if not bytes_of(text).isascii():
        text = pc.replace_substring_regex(pc.utf8_trim(text, _SPACES + "\t"), "^\u2212([^-])", r"-\1")
        found = _lex_once(text, decimal, options)
    odd = _booleans(found.kinds == ODD)
    cells = pc.ascii_trim(text.filter(odd), " \t")
    if (fits := pc.match_substring_regex(cells, number_pattern(decimal, options.thousands))).true_count:
        text = pc.replace_with_mask(text, odd, pc.if_else(fits, _plain(cells, decimal), cells))
        found = _lex_once(text, decimal, options)
    return replace(found, flags=found.flags | RESPELT)


def _booleans(mask: NDArray[np.bool_]) -> pa.Array:
    return pa.Array.from_buffers(pa.bool_(), len(mask), [None, pa.py_buffer(np.packbits(mask, bitorder="little"))])


def to_numbers(text: pa.Array, decimal: str, options: CsvOptions) -> pa.Array | None:
    """int64 or float64, or None if a cell is neither a number nor missing."""
    found = _lex(text, decimal, options)
    return None if found.flags & (FOREIGN | WORD | ODD) else found.numbers(options)


@dataclass(frozen=True)
class Tally:
    """What some cells of a column are under one decimal mark. Tallies of consecutive rows add up."""

    numbers: int = 0
    words: int = 0
    word: tuple[int, str] | None = None
    """The first cell that is no number, and its row from 0."""
    marked: tuple[int, str] | None = None
    """The first cell that is another number under the other mark."""
    fraction: bool = False
    """int64 cannot hold the numbers."""
    zeros: bool = False
    """A number has leading zeros."""
    long: bool = False
    """An integer has more digits than float64 keeps."""
    rounded: bool = False
    """A number has digits, or a size, that float64 does not keep."""
    sum: float = 0.0
    last: float = 0.0
    """The number in the last row, to tell a row of totals."""

    @property
    def lossy(self) -> bool:
        """A number type would change what the cells say."""
        return self.zeros or (self.long and self.fraction)

    def __add__(self, later: Tally) -> Tally:
        return Tally(
            self.numbers + later.numbers,
            self.words + later.words,
            self.word or later.word,
            self.marked or later.marked,
            self.fraction or later.fraction,
            self.zeros or later.zeros,
            self.long or later.long,
            self.rounded or later.rounded,
            self.sum + later.sum,
            later.last,
        )


def _first(text: pa.Array, where: NDArray[np.bool_], row: int) -> tuple[int, str]:
    index = int(where.argmax())
    return row + index, text[index].as_py().strip()[:80]


def _with_words(text: pa.Array, found: _Lexed, words: NDArray[np.bool_], row: int) -> Tally:
    count = int(np.count_nonzero(words))
    return Tally(int(np.count_nonzero(found.kinds != BLANK)) - count, count, _first(text, words, row))


def _has_long(found: _Lexed, values: pa.Array) -> bool:
    if max(abs(bound or 0) for bound in pc.min_max(values).as_py().values()) < 2**53:
        return False
    text = _plain(found.text, found.decimal).filter(values.is_valid())
    cells = (cell.as_py() for cell in text.filter(pc.match_substring_regex(text, r"^-?\d{16,}$")))
    return any(Decimal(cell) not in (Decimal(float(cell)), Decimal(repr(float(cell)))) for cell in cells)


def _has_rounded(found: _Lexed, values: pa.Array) -> bool:
    """Judged on some of the longest cells, and of those that may have left float64's range."""
    lengths, floats = np.diff(_offsets(found.text)), values_of(values)
    suspects = lengths == lengths.max(), np.isinf(floats), (floats == 0) & (lengths > 5)
    for row in (row for suspect in suspects for row in np.flatnonzero(suspect)[:8].tolist()):
        if (value := values[row].as_py()) is not None:
            text = re.sub(f"[{OTHER[found.decimal]}\\s'\u2019]", "", found.text[row].as_py()).replace(",", ".")
            with suppress(ArithmeticError):  # an exponent that not even a Decimal holds
                digits = len((exact := Decimal(text)).as_tuple().digits)
                if exact in (Decimal(repr(value)), Decimal(f"{value:.{max(0, digits - 1)}e}")):
                    continue
            return True
    return False


def _tally(text: pa.Array, found: _Lexed, row: int, options: CsvOptions) -> tuple[Tally, pa.Array | None]:
    if found.flags & (FOREIGN | WORD | ODD):
        return _with_words(text, found, found.kinds >= FOREIGN, row), None
    values = found.numbers(options)
    tally = Tally(
        numbers=len(values) - values.null_count,
        marked=_first(text, found.kinds == EITHER, row) if found.flags & EITHER else None,
        fraction=values.type == pa.float64(),
        zeros=bool(found.flags & ZEROS),
        long=bool(found.flags & INEXACT) and _has_long(found, values),
        rounded=bool(found.flags & INEXACT and found.flags & FRACTION) and _has_rounded(found, values),
        sum=pc.sum(values).as_py() or 0,
        last=values[-1].as_py() or 0,
    )
    return tally, values


def examine(
    text: pa.Array, row: int, marks: Sequence[str], options: CsvOptions
) -> tuple[dict[str, Tally], pa.Array, str]:
    """A tally for each decimal mark in `marks`, the cells in the form to keep, and the name of that form.

    That is a decimal mark, "whole" for numbers that need none, "exact" for integers that print as the same text,
    or "text".
    """
    tallies: dict[str, Tally] = {}
    kept, form, found = text, "text", None
    for mark in marks:
        if found and np.count_nonzero(found.kinds == WORD) > 100 + 0.99 * len(text):  # Text, under either mark.
            return dict.fromkeys(marks, tallies[marks[0]]), kept, form
        # The first reading may tell the second, unless it had to drop separators.
        if found and found.text is text and not found.flags & (FOREIGN | ODD):
            if not found.flags & (MARKED | EITHER):
                return dict.fromkeys(marks, tallies[marks[0]]), kept, form
            if found.flags & MARKED:
                tallies[mark] = _with_words(text, found, (found.kinds == MARKED) | (found.kinds == WORD), row)
                break
        found = _lex(text, mark, options)
        tally, values = _tally(text, found, row, options)
        tallies[mark] = tally
        if values is not None and form == "text" and not tally.lossy:
            exact = not (tally.fraction or found.flags & RESPELT or options.na_values)
            kept, form = values, mark if found.flags & (MARKED | EITHER) else "exact" if exact else "whole"
    return tallies, kept, form
