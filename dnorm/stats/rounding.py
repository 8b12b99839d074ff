"""Notices integers that are too large, for their spread, to be scaled in float64."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dnorm.errors import DataError
from dnorm.model.fitted import FittedColumn
from dnorm.model.ops import Affine
from dnorm.model.values import Floats, no_spread
from dnorm.stats.moments import Moments, Spread

TOLERANCE = 1e-6
"""The share of a column's spread that rounding may move a value by."""


@dataclass(frozen=True)
class LowBits(Spread):
    """The `Moments` of the low bits of integers past 2 ** 49, which differ where rounded values may not."""


def kept_bits(low_bits: Moments) -> dict[str, Floats]:
    """What a model keeps, so that a merge can make the same check."""
    return {"bits_min": low_bits.min, "bits_max": low_bits.max} if low_bits.rows.any() else {}


def restored_bits(stats: Mapping[str, Floats]) -> Moments:
    zeros = np.zeros_like(stats["count"])
    low, high = (stats.get(name, zeros + np.nan) for name in ("bits_min", "bits_max"))
    return Moments(np.isfinite(low) * 1.0, zeros, low, high, low, zeros, zeros)


def check_rounding(name: str, column: FittedColumn) -> None:
    stats, first = column.stats, column.ops[0]
    if "bits_min" not in stats:
        return
    size = np.maximum(-stats["min"], stats["max"])
    quantiles = [values for heading, values in stats.items() if heading.startswith("q")]
    spread = np.minimum(stats["sd"], np.ptp(quantiles, axis=0) if len(quantiles) > 1 else np.inf)
    spread = np.minimum(spread, first.scale if isinstance(first, Affine) else np.inf)
    spread = np.minimum(spread, stats["bits_max"] - stats["bits_min"])
    blurred = (size >= 2**53) & (np.spacing(size) > TOLERANCE * spread)
    flattened = (stats["bits_min"] < stats["bits_max"]) & (blurred | no_spread(stats["min"], stats["max"]))
    if flattened.any():
        raise DataError(
            f"Column {name!r} holds integers near {size[flattened][0]:.3g} that lie too close together for float64 "
            "to tell apart. Exclude the column, or subtract an offset from it first."
        )
