"""Writes batches as CSV text, in pieces that can be joined end to end. Touches only the sink it is given."""

from __future__ import annotations

import bz2
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from dnorm.errors import DataError
from dnorm.files.csv.cells import bytes_of, strings, translate
from dnorm.files.csv.options import Dialect

_CELLS_AT_ONCE = 1 << 20


def _join(*parts: pa.Array | str, by: str = "") -> pa.Array:
    arguments = (strings(part)[0] if isinstance(part, str) else part for part in (*parts, by))
    return pc.binary_join_element_wise(*arguments, null_handling="replace")


def _quoted(text: pa.Array, delimiter: str) -> pa.Array:
    data = bytes_of(text)
    special = [rf"\x{mark:02x}" for mark in f'"\r\n{delimiter}'.encode() if mark in data]
    if not special:
        return text
    needed = pc.match_substring_regex(text, f"[{''.join(special)}]")
    return pc.if_else(needed, _join('"', pc.replace_substring(text, '"', '""'), '"'), text)


def _text(values: pa.Array, dialect: Dialect) -> pa.Array:
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    if pa.types.is_float16(values.type):
        values = values.cast(pa.float32())
    if not pa.types.is_floating(values.type):
        text = values.cast(pa.string())
        if pa.types.is_duration(values.type):
            text = pc.binary_join_element_wise(text, *strings(values.type.unit, ""))
        return _quoted(_marked(text, dialect) if pa.types.is_decimal(values.type) else text, dialect.delimiter)
    # Finding a float's shortest digits costs far more than finding out that it has come before.
    bits = values.view(pa.int64() if values.type == pa.float64() else pa.int32()).dictionary_encode()
    text = bits.dictionary.view(values.type).cast(pa.string())
    # Arrow writes 1.0 as 1, which would be read back as an integer.
    if (bare := pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))).true_count:
        text = _join(text, pc.if_else(bare, *strings(".0", "")))
    return _quoted(_marked(text, dialect), dialect.delimiter).take(bits.indices)


def _marked(numbers: pa.Array, dialect: Dialect) -> pa.Array:
    return numbers if dialect.decimal == "." else translate(numbers, b".", b",")


def _lines(columns: list[pa.Array], dialect: Dialect) -> bytes:
    if len(columns) == 1:  # Readers skip an empty line.
        text = _join(columns[0])
        columns = [pc.if_else(pc.equal(text, strings("")[0]), strings('""')[0], text)]
    last = _join(columns[-1], dialect.newline)
    return bytes_of(_join(*columns[:-1], last, by=dialect.delimiter + " " * dialect.spaced))


def check_writable(schema: pa.Schema) -> None:
    """Refuses a column that has no form as text."""
    for column in schema:
        kind = getattr(column.type, "storage_type", column.type)
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        if pa.types.is_nested(kind) or "binary" in str(kind):
            raise DataError(f"Column {column.name!r} holds {column.type}, which CSV cannot. Write Parquet instead.")


def write_csv(
    batches: Iterable[pa.RecordBatch],
    schema: pa.Schema,
    sink: IO[bytes],
    dialect: Dialect | None,
    name: str,
    first: bool,
) -> None:
    """Writes one piece of the file called `name`. Only the `first` piece has the BOM and the header."""
    check_writable(schema)
    form = dialect or Dialect()
    stem, ending = re.split(r"(?:\.(gz|bz2|zst|zstd))?$", name.lower(), maxsplit=1)[:2]
    if stem.endswith(".tsv") and form.delimiter != "\t":
        form = replace(form, delimiter="\t", spaced=False, sep_line=False)
    elif stem.endswith(".csv") and form.tsv:
        form = replace(form, delimiter="," if form.decimal == "." else ";")

    def emit(data: bytes) -> None:
        if form.encoding != "utf-8":
            try:
                data = data.decode().encode(form.encoding)
            except UnicodeEncodeError as error:
                raise DataError(
                    f"Cannot write {error.object[error.start]!r} to {name} in its source's encoding, "
                    f"{form.encoding}. Write a folder or Parquet instead."
                ) from None
        # All three formats allow one compressed stream to follow another.
        if ending == "bz2":
            data = bz2.compress(data)
        elif ending:
            data = (pa.Codec("gzip", 3) if ending == "gz" else pa.Codec("zstd")).compress(data, asbytes=True)
        sink.write(data)

    if first:
        start = ("\ufeff" * form.bom + f"sep={form.delimiter}{form.newline}" * form.sep_line).encode()
        if form.header and schema.names:
            labels = dict(form.labels)
            names = _quoted(strings(*(labels.get(label, label) for label in schema.names)), form.delimiter)
            start += _lines([names[index : index + 1] for index in range(len(names))], form)
        emit(start)
    step = max(_CELLS_AT_ONCE // max(len(schema), 1), 1024)
    for batch in batches if schema.names else ():
        for row in range(0, batch.num_rows, step):
            emit(_lines([_text(column, form) for column in batch.slice(row, step).columns], form))
