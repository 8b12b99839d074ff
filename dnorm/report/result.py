"""What a profile, a drift check and a comparison have in common: a table, JSON, and a page."""

from __future__ import annotations

import html
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from decimal import ROUND_UP, Context
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd


class Result(ABC):
    @abstractmethod
    def table(self) -> dict[str, dict[str, Any]]:
        """The main figures, by column."""

    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Everything, as `--json` prints it, but with NaN and infinities where that has null."""

    def to_pandas(self) -> pd.DataFrame:
        """The main figures, with a row for each column."""
        import pandas as pd

        return pd.DataFrame.from_dict(self.table(), orient="index").rename_axis("column")

    def to_html(self) -> str:
        """One page that needs no other file."""
        from dnorm.report.page import render

        return render(self)

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles out of the notebook.
        return f'<iframe srcdoc="{html.escape(self.to_html())}" style="width:100%;height:640px;border:0"></iframe>'

    def __repr__(self) -> str:
        return f"dnorm.{type(self).__name__}\n{self.to_pandas()!r}"


def number(value: float | None, digits: int = 4) -> str:
    if value is None or math.isnan(value):
        return "-"
    if isinstance(value, int) or 10**digits - 1 <= abs(value) < 1e9:
        return f"{round(value):,}"
    return f"{value + 0.0:,.{digits}g}"


def bound(error: float) -> float:
    """Rounded up to two digits, so that it still holds."""
    return float(Context(2, ROUND_UP).create_decimal(repr(float(error))))


def percent(share: float) -> str:
    return "-" if math.isnan(share) else f"{100 * share:.{3 if abs(share) >= 0.1 else 2}g}%"


def figure(figures: Mapping[str, float], name: str) -> str:
    """With enough digits to tell it from the column's other figures."""
    return number(figures[name], 4 if name == "sd" else digits_for(figures["mean"], figures["sd"]))


def digits_for(size: float, spread: float) -> int:
    """Enough significant digits to show a spread on top of an offset."""
    if not 0 < spread < abs(size) < math.inf:
        return 4
    return min(17, max(4, 2 + math.ceil(math.log10(abs(size)) - math.log10(spread))))
