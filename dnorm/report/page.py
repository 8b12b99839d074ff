"""A result as one HTML page. Jinja2 escapes every value but the charts, which hold no text."""

from __future__ import annotations

from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from dnorm.model import describe
from dnorm.model.fitted import Fitted
from dnorm.report import charts
from dnorm.report.drift.result import MEASURES
from dnorm.report.numbers import figure, number, percent
from dnorm.report.result import Result

SHOWN_GROUPS = 5


def render(result: Result) -> str:
    """The template is named after the result's class."""
    pages = Environment(
        loader=PackageLoader("dnorm.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"number": number, "percent": percent, "counted": describe.counted, "figure": figure}
    pages.globals |= {"charts": charts, "describe": describe, "learned": _learned, "measures": MEASURES}
    template = pages.get_template(f"{type(result).__name__.lower()}.html")
    return template.render(result=result)


def _learned(fitted: Fitted) -> dict[str, list[list[Any]]]:
    """For each column, its parameters as a table with headings: of the first few groups, if it has groups."""
    by, keys, tables = fitted.options.by, fitted.groups.keys[:SHOWN_GROUPS], {}
    for name, table in zip(fitted.columns, describe.parameters(fitted), strict=True):
        heads = [head for head in table if "." in head and isinstance(table[head], np.ndarray)]
        heads = [head for head in heads if not (head.startswith("q") and head[1].isdigit())]
        rows = [
            [*(key or [describe.ALL_GROUPS] * len(by)), *(number(float(table[head][row]), 7) for head in heads)]
            for row, key in enumerate(keys)
        ]
        tables[name] = [[*by, *heads], *rows] if heads else []
    return tables
