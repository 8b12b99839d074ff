"""Numbers on their way in: every computation sees float64, with NaN for what is missing."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Array = NDArray[Any]

BLOCK = 1 << 17
"""Values handled at a time: few enough to stay in cache, enough to make the calls' cost small."""


MODULUS = 3_141_592_653_589_793
"""Remainders by this are exact in float64, and round numbers that are far apart do not get close ones."""


class Wide(np.ndarray[Any, np.dtype[np.float64]]):
    """Floats that were rounded from integers. A fit checks, by `remainders`, that this flattened nothing."""

    remainders: Floats


def to_floats(values: Array, missing: Mask | None = None, whole: Array | None = None) -> Floats:
    """Contiguous float64, without a copy where possible. `whole` has the integers behind decimal values."""
    floats = np.ascontiguousarray(values, np.float64)
    if missing is not None:
        floats = np.where(missing, np.nan, floats)
    if whole is None and values.dtype.kind in "iu" and values.itemsize == 8:
        whole = values
    if whole is None or not (np.fmax.reduce(floats, initial=0) > 2**49 or np.fmin.reduce(floats, initial=0) < -(2**49)):
        return floats
    wide = floats.view(Wide)
    wide.remainders = np.where(abs(floats) > 2**49, whole % MODULUS, np.nan)
    return wide


def no_spread(low: Floats, high: Floats) -> Mask:
    """Whether a range is within rounding of its own magnitude. There is no absolute cut-off."""
    with np.errstate(over="ignore", invalid="ignore"):
        return high - low <= 4 * np.spacing(np.maximum(abs(low), abs(high)))
