"""What a fit learned, as immutable data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from dnorm.model.groups import GroupTable
from dnorm.model.ops import Op
from dnorm.model.options import Options
from dnorm.model.values import Array


@dataclass(frozen=True, eq=False)
class FittedStep:
    text: str
    """The step as a recipe spells it."""
    ops: tuple[Op, ...]


@dataclass(frozen=True, eq=False)
class FittedColumn:
    steps: tuple[FittedStep, ...]
    stats: Mapping[str, Array] = field(default_factory=dict)
    """The input as the fit saw it, by group. Empty if the chain needed no scan."""
    summaries: Sequence[Mapping[str, Array]] = ()
    """What a later merge needs beside `stats`."""

    @property
    def chain(self) -> str:
        return " | ".join(step.text for step in self.steps)

    @cached_property
    def ops(self) -> tuple[Op, ...]:
        return tuple(op for step in self.steps for op in step.ops)


@dataclass(frozen=True, eq=False)
class Fitted:
    columns: Mapping[str, FittedColumn]
    groups: GroupTable
    options: Options
    scans: int = 0
    reading: Mapping[str, Any] = field(default_factory=dict)
    """How text input was read, so that later input is read the same way."""
