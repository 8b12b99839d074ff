"""The estimators that change a distribution's shape or a row's length."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from dask.base import is_dask_collection
from sklearn import preprocessing
from sklearn.utils import resample

from dnorm import steps
from dnorm.api.model import Model
from dnorm.errors import RecipeError
from dnorm.model.describe import group_rows
from dnorm.model.fitted import FittedColumn
from dnorm.model.interp import Interp
from dnorm.model.ops import Power
from dnorm.model.values import Array, Floats
from dnorm.recipe.shaping import MAX_KNOTS
from dnorm.sklearn import inputs
from dnorm.sklearn.base import Invertible, Transformer

DEFAULT_SUBSAMPLE = 10_000


class QuantileTransformer(Invertible):
    """Ranks, as `sklearn.preprocessing.QuantileTransformer`, for `columns` and within the groups of `by`.

    `subsample` draws the rows that scikit-learn would. Dask input and `by` use every row.
    """

    _parameter_constraints = preprocessing.QuantileTransformer._parameter_constraints

    def __init__(
        self,
        *,
        n_quantiles: int = 1000,
        output_distribution: Any = "uniform",
        ignore_implicit_zeros: bool = False,
        subsample: int | None = DEFAULT_SUBSAMPLE,
        random_state: Any = None,
        copy: bool = True,
        columns: Any = None,
        by: Any = None,
        unseen: str = "error",
    ) -> None:
        self.n_quantiles, self.output_distribution = n_quantiles, output_distribution
        self.ignore_implicit_zeros, self.subsample, self.random_state = ignore_implicit_zeros, subsample, random_state
        self.copy, self.columns, self.by, self.unseen = copy, columns, by, unseen

    def _chain(self) -> Any:
        if not 2 <= self.n_quantiles <= MAX_KNOTS:
            raise RecipeError(f"n_quantiles must be from 2 to {MAX_KNOTS:,}, not {self.n_quantiles:,}.")
        if self.subsample is not None and self.n_quantiles > self.subsample:
            raise RecipeError(f"n_quantiles ({self.n_quantiles}) cannot be greater than subsample ({self.subsample}).")
        return steps.quantile(self.output_distribution, self.n_quantiles)

    def _learn(self, data: Any, recipe: Any, options: Mapping[str, Any]) -> Model:
        if self.subsample and not is_dask_collection(data) and not options["by"] and len(data) > self.subsample:
            data = resample(data, replace=False, n_samples=self.subsample, random_state=self.random_state)
        fitted = super()._learn(data, recipe, options).fitted
        rows = np.asarray(group_rows(fitted), np.int64)
        self._warn(int(rows.max()))
        used = np.minimum(rows, self.n_quantiles)
        return Model(replace(fitted, columns={name: _with_knots(c, used) for name, c in fitted.columns.items()}))

    def _warn(self, rows: int) -> None:
        warn = partial(warnings.warn, stacklevel=6)
        if self.ignore_implicit_zeros:
            warn("ignore_implicit_zeros takes effect only with sparse input, so it has none.")
        if self.n_quantiles > rows:
            warn(
                f"n_quantiles ({self.n_quantiles}) is greater than the total number of samples ({rows}). "
                "n_quantiles is set to n_samples."
            )
        if self.subsample is not None and self.subsample != DEFAULT_SUBSAMPLE and rows > self.subsample:
            warn(f"subsample={self.subsample} has no effect with Dask input or by: the quantiles are from every row.")

    def _set_attributes(self) -> None:
        self.n_quantiles_ = min(self.n_quantiles, int(np.max(self._rows())))
        self.references_ = np.linspace(0, 1, self.n_quantiles_)
        used = np.full(len(self._learned.fitted.groups), self.n_quantiles_)
        self.quantiles_ = self._per_column(lambda column: _knots(column, used))


def _knots(column: FittedColumn, used: Array) -> Floats:
    """For each group, its quantiles at `used` even levels. A group with fewer knots has one for each value."""
    op = column.ops[0]
    assert isinstance(op, Interp)
    if (op.used == used).all():
        return np.asarray(op.knots)
    levels = np.arange(used.max()) / np.maximum(used - 1, 1)[:, None]
    knots = np.empty_like(levels)
    op.inverse(levels, knots, np.arange(len(used))[:, None])
    knots[op.used == used, : op.knots.shape[1]] = op.knots[op.used == used]  # interpolating would round their ties
    return np.maximum.accumulate(knots, axis=1)


def _with_knots(column: FittedColumn, used: Array) -> FittedColumn:
    """With few rows, scikit-learn has a knot for each row, where the engine has none for a missing value."""
    (step,) = column.steps
    return replace(column, steps=(replace(step, ops=(Interp(_knots(column, used), used), *step.ops[1:])),))


class PowerTransformer(Invertible):
    """Towards normal, as `sklearn.preprocessing.PowerTransformer`, for `columns` and within the groups of `by`."""

    _parameter_constraints = preprocessing.PowerTransformer._parameter_constraints

    def __init__(
        self,
        method: str = "yeo-johnson",
        *,
        standardize: bool = True,
        copy: bool = True,
        columns: Any = None,
        by: Any = None,
        unseen: str = "error",
    ) -> None:
        self.method, self.standardize, self.copy = method, standardize, copy
        self.columns, self.by, self.unseen = columns, by, unseen

    def _chain(self) -> Any:
        power = steps.boxcox() if self.method == "box-cox" else steps.yeojohnson()
        return [power, steps.zscore()] if self.standardize else power

    def _set_attributes(self) -> None:
        self.lambdas_ = self._per_column(lambda column: next(op.lmbda for op in column.ops if isinstance(op, Power)))


class Normalizer(Transformer):
    """Each row of `columns` to unit length, as `sklearn.preprocessing.Normalizer`. It needs no fit, and no `by`."""

    _parameter_constraints = preprocessing.Normalizer._parameter_constraints

    def __init__(self, norm: str = "l2", *, copy: bool = True, columns: Any = None) -> None:
        self.norm, self.copy, self.columns = norm, copy, columns

    def _chain(self) -> Any:
        return steps.minmax(bounds=(0, 1))  # changes no value, and needs no scan

    def _options(self, names: list[str]) -> dict[str, Any]:
        return {"row_norm": self.norm}

    def _model_for(self, data: Any) -> Model:
        names = inputs.labels(data)
        own = getattr(self, "_labels", names)
        return inputs.rebound(self._fit_data(data, own), own, names)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags
