"""For kernels: eight bytes at any position as one word, with the first byte lowest. Each function is one move."""

from __future__ import annotations

import numpy as np

from dnorm.stats.jit import Bytes

U = np.uint64
EACH = U(0x0101010101010101)
"""A 1 in each byte."""


def load(data: Bytes, at: int) -> int:
    return int(data[at : at + 8].view(np.int64)[0])


def store(data: Bytes, at: int, word: int) -> int:
    data[at : at + 8].view(np.int64)[0] = word
    return word
