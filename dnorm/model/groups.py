"""Group keys, and the table that gives each its row in the parameters."""

from __future__ import annotations

import datetime
from collections.abc import Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from dnorm.errors import DataError
from dnorm.model.values import Array, Ints

Scalar = bool | int | float | str | None
Key = tuple[Scalar, ...]

EVERYTHING: Key = ()
"""The key of the group that holds all rows. An ungrouped fit has no other."""
MAX_GROUPS = 1_000_000
_WORDS = {"true": True, "false": False, "na": None, "nan": None, "null": None}


class Factor(NamedTuple):
    """A key column of one batch. The codes mean nothing outside that batch."""

    codes: Array
    values: Sequence[Any]


def scalar(value: Any) -> Scalar:
    """A key's value as JSON can hold it, the same from whichever container it came."""
    if value is None or type(value) in (str, int, bool):
        return value  # type: ignore[no-any-return]
    if isinstance(value, np.datetime64 | np.timedelta64):
        coarse = value.astype(f"{value.dtype.char}8[us]")
        if np.isnat(value) or coarse == value:
            return scalar(coarse.item())
        fine = value.astype(f"{value.dtype.char}8[ns]")
        return f"{fine.item()}ns" if isinstance(value, np.timedelta64) else str(fine).replace("T", " ")
    if isinstance(value, np.generic):
        return scalar(value.item())
    if (value == value) is not True:  # NaN, NaT, NA
        return None
    if isinstance(value, float | Decimal):
        if abs(value) == float("inf"):
            return str(float(value))
        if value == int(value):
            return int(value)
        return float(value) if isinstance(value, float) or Decimal(repr(float(value))) == value else str(value)
    if isinstance(value, datetime.datetime):
        moment = value.astimezone(datetime.UTC) if value.tzinfo else value
        return moment.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, datetime.timedelta):
        micro = (value.days * 86400 + value.seconds) * 10**6 + value.microseconds
        return f"{1000 * micro + getattr(value, 'nanoseconds', 0)}ns"
    return value.replace(b"\\", b"\\\\").decode("utf-8", "backslashreplace") if isinstance(value, bytes) else str(value)


def _spelling(key: Key) -> tuple[str | None, ...]:
    """Keys match by their text, so 7 in a frame, 7 in a CSV file and a folder named k=7 are one group."""
    return tuple([None if v is None else str(v).lower() if type(v) is bool else str(v) for v in key])


def _meaning(value: Scalar) -> Scalar:
    """What a key in a CSV file or a folder's name stands for, if it is more than text."""
    if not isinstance(value, str):
        return value
    if value.lower() in _WORDS:
        return _WORDS[value.lower()]
    for parse in (int, float, datetime.datetime.fromisoformat):
        with suppress(ValueError, OverflowError):
            return scalar(parse(value))
    return value


def _may_match(one: Scalar, other: Scalar) -> bool:
    """Two texts, such as "1.1" and "1.10", are two keys unless they are times."""
    return one == other or not (isinstance(one, str) and isinstance(other, str)) or isinstance(_meaning(one), str)


def combine(factors: Sequence[Factor]) -> tuple[Array, list[Key]]:
    """A code for each row, and the key of each code. Every key occurs."""
    codes, size = factors[0].codes, len(factors[0].values)
    keys: list[Key] = [()]
    for number, factor in enumerate(factors):
        width = len(factor.values)
        if number:
            codes, size = codes.astype(np.int64) * width + factor.codes, len(keys) * width
        if size <= 4 * len(codes):
            present = np.bincount(codes, minlength=size) > 0
            used = np.flatnonzero(present)
            codes = codes if len(used) == size else (np.cumsum(present) - 1).take(codes)
        else:
            used, codes = np.unique(codes, return_inverse=True)
        keys = [(*keys[code // width], scalar(factor.values[code % width])) for code in used.tolist()]
    return codes, keys


class GroupTable:
    """Keys in the order of the parameters' rows."""

    def __init__(self, keys: Iterable[Key] = ()) -> None:
        self.keys: list[Key] = []
        self._rows: dict[tuple[str | None, ...], int] = {}
        self.add(keys)

    def __len__(self) -> int:
        return len(self.keys)

    def __reduce__(self) -> tuple[Any, ...]:
        return GroupTable, (self.keys,)

    def find(self, keys: Iterable[Key]) -> Ints:
        """The row of each key, or -1."""
        return np.array([self._rows.get(_spelling(key), -1) for key in keys], np.int64)

    def resembling(self, key: Key) -> int:
        """The row of the one key that `key` could be another spelling of, as "2.0" is of 2; or -1."""
        rows = [
            row
            for row in self._meanings.get(tuple(map(_meaning, key)), ())
            if all(_may_match(*pair) for pair in zip(key, self.keys[row], strict=True))
        ]
        return rows[0] if len(rows) == 1 else -1

    @cached_property
    def _meanings(self) -> dict[Key, list[int]]:
        rows: dict[Key, list[int]] = {}
        for row, key in enumerate(self.keys):
            rows.setdefault(tuple(map(_meaning, key)), []).append(row)
        return rows

    def add(self, keys: Iterable[Key]) -> Ints:
        """The row of each key, with new rows for new keys."""
        rows = []
        for key in keys:
            rows.append(row := self._rows.setdefault(_spelling(key), len(self.keys)))
            if row == len(self.keys):
                self.keys.append(key)
        if len(self.keys) - (() in self._rows) > MAX_GROUPS:
            raise DataError(f"There are more than {MAX_GROUPS:,} groups, which is the limit. Use a coarser key.")
        return np.array(rows, np.int64)


def in_order(keys: Iterable[Key]) -> list[Key]:
    """An order that does not depend on the partitioning: numbers, then text, then null."""
    return sorted(keys, key=lambda key: [(2, 0) if v is None else (isinstance(v, str), v) for v in key])
