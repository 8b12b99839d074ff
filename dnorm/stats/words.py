"""For kernels: eight bytes at any position as one little-endian word. The compiler makes one move of each loop."""

from __future__ import annotations

import numpy as np

from dnorm.stats.jit import Bytes, helper

U = np.uint64
EACH = U(0x0101010101010101)
"""A 1 in each byte."""


@helper()
def load(data: Bytes, at: int) -> int:
    word = 0
    for byte in range(8):
        word |= int(np.int64(data[at + byte])) << (8 * byte)
    return word


@helper()
def store(data: Bytes, at: int, word: int) -> None:
    for byte in range(8):
        data[at + byte] = (word >> (8 * byte)) & 0xFF
