"""The options of a fit, checked once. A model keeps them."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np

from dnorm.errors import RecipeError

Invalid = Literal["error", "missing"]
Unseen = Literal["error", "global", "missing"]
RowNorm = Literal["l1", "l2", "max"]

CHOICES: dict[str, tuple[str | None, ...]] = {
    "invalid": ("error", "missing"),
    "unseen": ("error", "global", "missing"),
    "row_norm": (None, "l1", "l2", "max"),
    "dtype": (None, "float32", "float64"),
}


@dataclass(frozen=True)
class Options:
    by: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    invalid: Invalid = "error"
    unseen: Unseen = "error"
    rank_error: float | None = None
    row_norm: RowNorm | None = None
    dtype: str | None = None
    suffix: str | None = None

    def __post_init__(self) -> None:
        for name in ("by", "exclude"):
            object.__setattr__(self, name, _names(getattr(self, name)))
        if isinstance(self.dtype, type | np.dtype):
            object.__setattr__(self, "dtype", np.dtype(self.dtype).name)
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                offered = ", ".join(repr(choice) for choice in choices if choice)
                raise RecipeError(f"{name} must be one of {offered}, not {getattr(self, name)!r}.")
        if self.rank_error is not None:
            if not (isinstance(self.rank_error, Real) and 1e-5 <= self.rank_error < 1):
                raise RecipeError(f"rank_error must be from 0.00001 to below 1, not {self.rank_error!r}.")
            object.__setattr__(self, "rank_error", float(self.rank_error))
        if self.suffix is not None and not (isinstance(self.suffix, str) and self.suffix):
            raise RecipeError(f"suffix must be some text, such as '_z', not {self.suffix!r}.")
        if self.unseen != "error" and not self.by:
            raise RecipeError("unseen says what to do with new groups, so it needs by.")


def _names(names: Any) -> tuple[str, ...]:
    if names is None:
        return ()
    return tuple(dict.fromkeys(map(str, [names] if np.isscalar(names) else names)))
