"""New data against a fit. A figure is drift if it is past its limit, and is more than sampling would explain."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from dnorm.engine.fit import Source
from dnorm.errors import RecipeError, some_of
from dnorm.model import describe
from dnorm.model.apply import Transform
from dnorm.model.fitted import Fitted, FittedColumn
from dnorm.model.groups import Key
from dnorm.model.interp import Interp
from dnorm.model.values import Array, Floats, Ints, no_spread
from dnorm.recipe.select import check_fields
from dnorm.recipe.step import is_number
from dnorm.report.gather import EVERYWHERE, Look, Seen, buckets_for, fitted_range, scan_once
from dnorm.report.result import Result, percent
from dnorm.report.shape import Shape
from dnorm.stats.moments import Moments, Spread
from dnorm.stats.summary import Ask, merge

HEADINGS = {
    "shift": "mean shift",
    "spread": "sd ratio",
    "missing": "missing",
    "outside": "outside range",
    "distance": "distance",
}
MEASURES = tuple(HEADINGS)
FALSE_ALARMS = 0.001
"""The aim, over all columns and measures, for data from the fit's distribution."""
GROUP_VALUES = 100
"""A group is also judged alone if it has this many values, both in the fit and now."""


@dataclass(frozen=True)
class Limits:
    shift: float = 0.2
    spread: float = 1.25
    missing: float = 0.02
    outside: float = 0.01
    distance: float = 0.1
    unseen: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not ((is_number(value) or value == math.inf) and value >= (name == "spread")):
                raise RecipeError(f"max_{name} must be a number of {int(name == 'spread')} or more, not {value!r}.")


@dataclass(frozen=True, eq=False)
class ColumnDrift:
    figures: Mapping[str, float]
    """Each of MEASURES, or NaN where the model has nothing to compare with."""
    drifted: Sequence[str]
    groups: Sequence[Key]
    """Those whose own mean or spread drifted."""
    fit: Mapping[str, float]
    now: Mapping[str, float]
    fit_shape: Shape
    shape: Shape


@dataclass(frozen=True, eq=False, repr=False)
class Drift(Result):
    """`drifted` is the verdict, and `columns` has the figures behind it."""

    source: str
    rows: int
    fitted: Fitted
    limits: Limits
    columns: Mapping[str, ColumnDrift]
    unseen_groups: Sequence[Key]
    unseen_share: float
    unseen_drifted: bool
    notes: Sequence[str]

    @property
    def drifted(self) -> bool:
        return self.unseen_drifted or any(column.drifted for column in self.columns.values())

    @property
    def verdict(self) -> str:
        count, of = sum(bool(column.drifted) for column in self.columns.values()), len(self.columns)
        found = [f"{count:,} of {describe.counted(of, 'column')}"] * bool(count)
        found += [describe.counted(len(self.unseen_groups), "unseen group")] * self.unseen_drifted
        return f"Drift: {', and '.join(found)}" if found else f"No drift in {describe.counted(of, 'column')}"

    @property
    def worst_first(self) -> dict[str, ColumnDrift]:
        return dict(sorted(self.columns.items(), key=lambda item: -len(item[1].drifted)))

    @property
    def unseen_text(self) -> str:
        return f"Not seen at fit, with {percent(self.unseen_share)} of the rows: {self.spell(self.unseen_groups)}."

    def spell(self, keys: Sequence[Key]) -> str:
        by = self.fitted.options.by
        return some_of((" ".join(f"{n}={v!r}" for n, v in zip(by, key, strict=True)) for key in keys), spell=str)

    def table(self) -> dict[str, dict[str, Any]]:
        return {name: {**column.figures, "drifted": ", ".join(column.drifted)} for name, column in self.columns.items()}

    def to_dict(self) -> dict[str, Any]:
        columns = {
            name: {**one.figures, "drifted": one.drifted, "groups": one.groups, "fit": one.fit, "now": one.now}
            for name, one in self.columns.items()
        }
        unseen = {"groups": self.unseen_groups, "share": self.unseen_share, "drifted": self.unseen_drifted}
        head = {"drifted": self.drifted, "rows": self.rows, "limits": dict(vars(self.limits))}
        return head | {"columns": columns, "unseen": unseen, "notes": self.notes}


def spelled(measure: str, value: float) -> str:
    forms = {
        "shift": "{:+z.2f} sd",
        "spread": "{:.2f}",
        "missing": "{:+z.1%}",
        "outside": "{:.2%}",
        "distance": "{:.3f}",
    }
    return "-" if math.isnan(value) else f"{value:.2g}" if abs(value) > 1e6 else forms[measure].format(value)


def drift(fitted: Fitted, source: Source, label: str, limits: Limits, notes: Sequence[str]) -> Drift:
    by, buckets = fitted.options.by, buckets_for(len(fitted.columns), 1 << 12)
    Transform(fitted).check([field.name for field in source.fields if not _is_result(fitted, field.name)])
    check_fields(source.fields, [*fitted.columns], by)
    asks = {
        name: [Ask((), Look(buckets, fitted_range(column))), *[Ask((), Spread())] * bool(by)]
        for name, column in fitted.columns.items()
    }
    found = scan_once(source, asks, by)
    places, rows = fitted.groups.find(found.keys), int(found.rows.sum())
    whole = {field.name for field in source.fields if field.number == "integer"}
    columns = {}
    for name, (seen, *grouped) in found.summaries.items():
        now, shape = grouped[0] if by else seen.moments, Shape.of(seen, name in whole)
        with np.errstate(all="ignore"):
            columns[name] = _compare(fitted, name, seen, shape, now, found.rows, places, limits)
    unseen = [key for key, place in zip(found.keys, places, strict=True) if place < 0]
    share, drifted = float(found.rows[places < 0].sum() / rows), False
    if share > limits.unseen and (sizes := describe.group_rows(fitted)) is not None:
        # The share of rows that were alone in their group foretells the share in new ones (Good and Turing).
        sizes = sizes[describe.own_groups(fitted)]
        expected = (sizes == 1).sum() / sizes.sum()
        drifted = bool(not expected or share - expected > _sure(1) * _share_noise(expected, sizes.sum(), share, rows))
    if blind := [name for name, column in fitted.columns.items() if not column.stats]:
        notes = [*notes, f"Not compared, as their chains learn nothing from the data: {some_of(blind)}."]
    return Drift(label, rows, fitted, limits, columns, unseen, share, drifted, notes)


def _is_result(fitted: Fitted, name: str) -> bool:
    """Data that has been through a model with a suffix still holds the original columns."""
    suffix = fitted.options.suffix
    return bool(suffix and name.endswith(suffix) and name.removesuffix(suffix) in fitted.columns)


def _compare(
    fitted: Fitted, name: str, seen: Seen, shape: Shape, now: Moments, rows: Ints, places: Ints, limits: Limits
) -> ColumnDrift:
    column, known = fitted.columns[name], places >= 0
    figures, kept = dict.fromkeys(MEASURES, math.nan), Shape.from_stats(column.stats)
    if not (column.stats and known.any()):
        return ColumnDrift(figures, [], [], {}, _described(seen.moments, rows.sum()), kept, shape)
    sure = _sure(len(MEASURES) * len(fitted.columns))
    stats = {key: column.stats[key][places[known]] for key in ("count", "missing", *Moments._fields[1:])}
    was = Moments(stats["count"], *(stats[key] for key in Moments._fields[1:]))
    now, rows, had = Moments(*(part[known] for part in now)), rows[known], was.rows + was.infinite + stats["missing"]
    # The fit's groups are mixed as the new data mixes them, since the model scales each by itself.
    mix = rows / rows.sum()
    fit_rows = 1 / (mix * mix / had).sum()
    weight = mix / had * fit_rows
    before, after = _pooled(was._replace(rows=was.rows * weight, infinite=was.infinite * weight)), _pooled(now)
    fit, new = _described(before, fit_rows), _described(after, rows.sum())

    shift, spread, shifted, spreads = _moved(before, after, limits, sure)
    figures |= {"shift": float(shift[0]), "spread": float(spread[0]), "missing": new["missing"] - fit["missing"]}
    noise = {"missing": _share_noise(fit["missing"], fit_rows, new["missing"], rows.sum())}
    if values := shape.total + int(seen.moments.infinite[0]):
        fit_values = column.stats["count"][describe.own_groups(fitted)].sum()
        figures["outside"] = 1.0 if fitted_range(column) == EVERYWHERE else seen.outside / values
        noise["outside"] = _share_noise(0.0, fit_values or fit_rows, figures["outside"], values)
    if shape.total and not fitted.options.by and (points := _checkpoints(column, kept)):
        least, most = shape.below(points[0]).least, shape.below(np.nextafter(points[0], np.inf)).most
        figures["distance"] = float(
            max(0, (least / shape.total - points[1]).max(), (points[1] - most / shape.total).max())
        )
        noise["distance"] = (
            np.sqrt(1 / before.rows[0] + 1 / shape.total) * 0.6 + (fitted.options.rank_error or 0) / sure
        )
    past = {"shift": shifted[0], "spread": spreads[0]}
    past |= {key: abs(figures[key]) > max(getattr(limits, key), sure * noise[key]) for key in noise}

    groups: list[Key] = []
    if fitted.options.by and (large := np.minimum(was.rows, now.rows) >= GROUP_VALUES).any():
        moved = _moved(was, now, limits, _sure(len(MEASURES) * len(fitted.columns) * int(large.sum())))
        groups = [fitted.groups.keys[place] for place in places[known][large & (moved[2] | moved[3])]]
    drifted = [key for key, is_past in past.items() if is_past] + ["groups"] * bool(groups)
    return ColumnDrift(figures, drifted, groups, fit, new, kept, shape)


def _moved(was: Moments, now: Moments, limits: Limits, sure: float) -> tuple[Floats, Floats, Array, Array]:
    """By group: the mean's shift in fitted sds, the ratio of the sds, and whether each is drift."""
    scale = np.where(no_spread(was.min, was.max), np.nan, was.sd)
    shift, ratio = (now.mean - was.mean) / scale, np.where(now.rows > 1, now.sd / scale, np.nan)
    noise = sure * np.sqrt(1 / was.rows + 1 / now.rows)
    # A variance is as unsteady as the tails are heavy. A model keeps no fourth moment, but extremes tell of it.
    reach = [(np.maximum(side.max - side.mean, side.mean - side.min) / side.sd) ** 2 for side in (was, now)]
    beyond_normal = np.where(ratio > 1, reach[1], reach[0]) - 2 * np.log(np.minimum(was.rows, now.rows))
    tails = 2 * np.fmax(reach[0] ** 2 / was.rows, reach[1] ** 2 / now.rows) + np.fmax(beyond_normal, 0)
    lesser = np.minimum(ratio, 1 / ratio)
    spreads = (lesser < 1 / limits.spread) & (1 - lesser**2 > noise * np.sqrt(2 + tails))
    return shift, ratio, np.abs(shift) > np.maximum(limits.shift, noise * np.fmax(1, ratio)), spreads


def _checkpoints(column: FittedColumn, kept: Shape) -> tuple[Floats, Floats] | None:
    """Values, and the share of the fit below each: from a kept histogram, else from fitted quantiles."""
    if kept.total:
        return np.append(np.nextafter(kept.low, -np.inf), np.nextafter(kept.high, np.inf)), np.append(
            kept.ranks[:-1], kept.ranks[1:]
        ) / kept.total
    points = [(values[0], float(key[1:])) for key, values in column.stats.items() if key.startswith("q")]
    if isinstance(first := column.ops[0], Interp):
        points += zip(first.knots[0], np.linspace(0, 1, int(first.used[0])), strict=False)
    if not (points and column.stats["count"][0]):
        return None
    values, levels = np.array(points).T
    return values, levels


def _pooled(moments: Moments) -> Moments:
    return merge(Spread(), [(moments, np.zeros(len(moments.rows), np.int64))], 1)


def _described(moments: Moments, rows: float) -> dict[str, float]:
    missing = round(float(1 - (moments.rows[0] + moments.infinite[0]) / rows), 12) + 0.0
    return {name: float(getattr(moments, name)[0]) for name in ("min", "max", "mean", "sd")} | {"missing": missing}


def _share_noise(one: float, of_one: float, other: float, of_other: float) -> float:
    """The standard error of a difference between shares, and a little more so that one row never decides."""
    both = (one * of_one + other * of_other) / (of_one + of_other)
    return math.sqrt(max(0, both * (1 - both)) * (1 / of_one + 1 / of_other)) + 0.25 / min(of_one, of_other)


def _sure(tests: int) -> float:
    """How many standard errors chance stays within, in all of so many tests."""
    return -NormalDist().inv_cdf(FALSE_ALARMS / tests / 2)
