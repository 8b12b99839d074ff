"""Arrow tables and batches. Values are read from the buffers, since `to_numpy` would import pandas."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from dnorm.engine.containers.table import Numbers, Table
from dnorm.errors import DataError
from dnorm.model.apply import Transform
from dnorm.model.groups import Factor
from dnorm.model.values import Array, Floats, Mask, to_floats
from dnorm.recipe.select import Field

SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
FOREIGN_SCHEMAS = (b"parquet.avro.schema", b"avro.schema", b"parquet.proto.descriptor", b"iceberg.schema")
"""These are dropped. Without them, readers take a column's type from the data."""


class ArrowTable(Table):
    def __init__(self, data: pa.Table | pa.RecordBatch) -> None:
        self.data, self.rows = data, data.num_rows
        self.fields = arrow_fields(data.schema)

    def numbers(self, name: str) -> Numbers:
        return arrow_numbers(self.data.column(name))

    def factor(self, name: str, rows: slice) -> Factor:
        return arrow_factor(self.data.column(name)[rows], name)

    def rebuilt(self, transform: Transform, results: Mapping[str, Array]) -> Any:
        schema = output_schema(self.data.schema, transform, {c: y.dtype for c, y in results.items()})
        new = {transform.targets[c]: like(self.data.column(transform.sources[c]), y) for c, y in results.items()}
        columns = [new[name] if name in new else self.data.column(i) for i, name in enumerate(schema.names)]
        return type(self.data).from_arrays(columns, schema=schema)


def arrow_fields(schema: pa.Schema) -> list[Field]:
    indexes, fields = pandas_indexes(schema), []
    for field in schema:
        # An extension type that this process does not know, such as pandas' periods, shows as its storage.
        if extension := (field.metadata or {}).get(b"ARROW:extension:name"):
            fields.append(Field(field.name, extension.decode(errors="replace")))
        else:
            fields.append(arrow_field(field.name, field.type, "stored index" if field.name in indexes else None))
    return fields


def pandas_indexes(schema: pa.Schema) -> list[Any]:
    """Each is a column's name, or describes a range that is not stored as a column."""
    listed = _json(schema.metadata or {}, b"pandas").get("index_columns")
    return listed if isinstance(listed, list) else []


def arrow_field(name: str, kind: pa.DataType, reserved: str | None = None) -> Field:
    if pa.types.is_null(kind):  # it has no type of its own, so a model may take it
        return Field(name, "null", "real", reserved or "null")
    real = pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    number: Any = "integer" if pa.types.is_integer(kind) else "real" if real else None
    return Field(name, str(kind), number, reserved)


def numpy_dtype(kind: pa.DataType) -> np.dtype[Any]:
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        return np.dtype(np.float64)
    letter = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
    return np.dtype(f"{letter}{kind.byte_width}")


def arrow_numbers(column: pa.Array | pa.ChunkedArray) -> Numbers:
    def read(rows: slice) -> Floats:
        array = _whole(column[rows])
        if pa.types.is_null(array.type):
            return np.full(len(array), np.nan)
        missing = ~validity(array) if array.null_count else None
        if pa.types.is_decimal(array.type):
            return _decimals(array, missing)
        return to_floats(_view(array, numpy_dtype(array.type)), missing)

    return Numbers(numpy_dtype(column.type), read)


def arrow_factor(column: pa.Array | pa.ChunkedArray, name: str) -> Factor:
    array = _whole(column)
    if pa.types.is_null(array.type):
        return Factor(np.zeros(len(array), np.int8), [None])
    try:
        array = array if pa.types.is_dictionary(array.type) else array.dictionary_encode()
    except pa.ArrowNotImplementedError:
        raise DataError(f"Column {name!r} is {array.type}, which cannot be a group key.") from None
    codes, values = _view(array.indices, numpy_dtype(array.indices.type)), array.dictionary.to_pylist()
    if array.null_count:
        return Factor(np.where(validity(array), codes.astype(np.int64), len(values)), [*values, None])
    return Factor(codes, values)


def validity(array: pa.Array) -> Mask:
    bitmap = array.buffers()[0]
    if bitmap is None:
        return np.full(len(array), not array.null_count)
    bits = np.frombuffer(bitmap, np.uint8)[array.offset // 8 :]
    return np.unpackbits(bits, count=array.offset % 8 + len(array), bitorder="little")[array.offset % 8 :].view(bool)


def like(source: pa.Array | pa.ChunkedArray, values: Array) -> pa.Array:
    """`values`, null where `source` is."""
    bitmap = None
    if source.null_count:
        valid = np.concatenate([validity(chunk) for chunk in getattr(source, "chunks", [source])])
        bitmap = pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [bitmap, pa.py_buffer(values)])


def output_dtypes(schema: pa.Schema, transform: Transform) -> dict[str, np.dtype[Any]]:
    return {c: transform.dtype(numpy_dtype(schema.field(name).type)) for c, name in transform.sources.items()}


def output_schema(schema: pa.Schema, transform: Transform, dtypes: Mapping[str, np.dtype[Any]]) -> pa.Schema:
    return retyped(schema, {transform.targets[c]: (transform.sources[c], dtype.name) for c, dtype in dtypes.items()})


def retyped(schema: pa.Schema, changed: Mapping[str, tuple[str, str]]) -> pa.Schema:
    """`changed` has, for each written column, the column that it came from and its dtype."""
    fields, place = list(schema), {name: number for number, name in enumerate(schema.names)}
    for target, (name, dtype) in changed.items():
        if name in place:
            source, at = schema.field(place[name]), place.get(target, len(fields))
            metadata = schema.field(at).metadata if target in place else None
            fields[at : at + 1] = [pa.field(target, pa.type_for_alias(dtype), source.nullable, metadata)]
    return pa.schema(fields, mend_metadata(schema.metadata or {}, changed) or None)


def mend_metadata(metadata: Mapping[bytes, bytes], changed: Mapping[str, tuple[str, str]]) -> dict[bytes, bytes]:
    """What pandas and Spark noted about the changed columns would make them read the old types."""
    mended = {key: value for key, value in metadata.items() if key not in FOREIGN_SCHEMAS}
    for key, listed, named in ((b"pandas", "columns", "field_name"), (SPARK_SCHEMA, "fields", "name")):
        if not isinstance((document := _json(metadata, key)).get(listed), list):
            continue
        entries = {
            str(entry.get(named, entry.get("name"))): entry for entry in document[listed] if isinstance(entry, dict)
        }
        for target, (source, dtype) in changed.items():
            entry = entries.get(source, {}) | ({named: target, "name": target} if target != source else {})
            if key == SPARK_SCHEMA:
                entry |= {"type": "double" if dtype == "float64" else "float"}
            else:
                entry |= {
                    "pandas_type": dtype,
                    "numpy_type": _same_kind(entry.get("numpy_type"), dtype),
                    "metadata": None,
                }
            if source in entries:
                entries[target] = entry
        if key == b"pandas" and len(entries) > len(document[listed]) and not _text_labels(document):
            document["column_indexes"] = []  # a suffixed name cannot be parsed back to a number or a tuple
        mended[key] = json.dumps(document | {listed: [*entries.values()]}).encode()
    return mended


def _text_labels(document: Mapping[str, Any]) -> bool:
    levels = document.get("column_indexes")
    return isinstance(levels, list) and len(levels) == 1 and "unicode" in str(levels)


def _same_kind(old: object, dtype: str) -> str:
    """A nullable or Arrow-backed pandas dtype stays one."""
    if str(old).endswith("[pyarrow]"):
        return f"{pa.type_for_alias(dtype)}[pyarrow]"
    return dtype.capitalize() if str(old).startswith(("Int", "UInt", "Float")) else dtype


def _json(metadata: Mapping[bytes, bytes], key: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(metadata.get(key, b"{}")))
    except (ValueError, TypeError, RecursionError):
        return {}


def _whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return column


def _view(array: pa.Array, dtype: np.dtype[Any], each: int = 1) -> Array:
    return np.frombuffer(array.buffers()[1] or b"", dtype, len(array) * each, array.offset * dtype.itemsize * each)


def _decimals(array: pa.Array, missing: Mask | None) -> Floats:
    """Correctly rounded, as `float(Decimal)` is and Arrow's own cast is not."""
    scale, words = array.type.scale, max(1, array.type.byte_width // 8)
    unscaled = _view(array, np.dtype(f"i{min(8, array.type.byte_width)}"), words).reshape(-1, words)
    low = unscaled[:, 0].astype(np.int64)
    small = (unscaled[:, 1:] == low[:, None] >> 63).all(axis=1) & (abs(low * 1.0) < 2**53)
    if 0 <= scale <= 22 and (small if missing is None else small | missing).all():
        return to_floats(low / 10.0**scale, missing)
    return to_floats(_view(array.cast(pa.string()).cast(pa.float64()), np.dtype(np.float64)), missing, low)
