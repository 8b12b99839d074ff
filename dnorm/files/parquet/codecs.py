"""Page compression, by Parquet's number for each codec.

Decompression is cramjam's: it writes into a reused buffer and tells how much, where pyarrow's leaves
the rest of a short page as garbage.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import cramjam
import pyarrow as pa

from dnorm.files.parquet.thrift import Damaged

NONE, SNAPPY, GZIP, LZO, BROTLI, LZ4_HADOOP, ZSTD, LZ4_RAW = range(8)
NAMES = {
    NONE: "none",
    SNAPPY: "snappy",
    GZIP: "gzip",
    BROTLI: "brotli",
    LZ4_HADOOP: "lz4",
    ZSTD: "zstd",
    LZ4_RAW: "lz4",
}
INFLATE: dict[int, Callable[[Any, Any], int]] = {
    SNAPPY: cramjam.snappy.decompress_raw_into,
    GZIP: cramjam.gzip.decompress_into,
    BROTLI: cramjam.brotli.decompress_into,
    ZSTD: cramjam.zstd.decompress_into,
}
"""Chunks in other codecs are left to pyarrow's reader."""


def inflate(codec: int, packed: memoryview, out: memoryview) -> None:
    try:
        size = INFLATE[codec](packed, out) if len(packed) else 0
    except (cramjam.DecompressionError, OSError):
        size = -1
    if size != len(out):
        raise Damaged("a page cannot be decompressed")


def written_as(codec: int) -> int:
    """Hadoop's framing of LZ4 is deprecated, and has no writer here."""
    return LZ4_RAW if codec == LZ4_HADOOP else codec


@cache
def deflater(codec: int) -> Callable[[Any], Any]:
    if codec == NONE:
        return lambda data: data
    name, level = {GZIP: ("gzip", 6), BROTLI: ("brotli", 4), LZ4_RAW: ("lz4_raw", None)}.get(
        codec, (NAMES[codec], None)
    )
    # A codec object holds state, so threads cannot share one.
    return lambda data: pa.Codec(name, level).compress(data, asbytes=True)
