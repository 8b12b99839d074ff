"""Notices integers that are too large, for their spread, to be scaled in float64."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from dnorm.errors import DataError
from dnorm.model.fitted import FittedColumn
from dnorm.model.ops import Affine
from dnorm.stats.moments import Moments, Spread

TOLERANCE = 1e-6
"""The share of a column's spread that rounding may move a value by."""


@dataclass(frozen=True)
class LowBits(Spread):
    """The `Moments` of the low bits of integers past 2 ** 52, which differ where rounded values may not."""


def check_rounding(name: str, column: FittedColumn, low_bits: Moments) -> None:
    stats, first = column.stats, column.ops[0]
    size = np.maximum(-stats["min"], stats["max"])
    quantiles = [values for heading, values in stats.items() if heading.startswith("q")]
    spread = np.minimum(stats["sd"], np.ptp(quantiles, axis=0) if len(quantiles) > 1 else np.inf)
    spread = np.minimum(spread, first.scale if isinstance(first, Affine) else np.inf)
    flattened = (low_bits.min < low_bits.max) & (size >= 2**53) & (np.spacing(size) > TOLERANCE * spread)
    if flattened.any():
        raise DataError(
            f"Column {name!r} holds integers near {size[flattened][0]:.3g} that lie too close together for float64 "
            "to tell apart. Exclude the column, or subtract an offset from it first."
        )
