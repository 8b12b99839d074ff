"""pandas frames and series. Column labels bind by their text."""

from __future__ import annotations

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from dnorm.engine.containers.arrow import arrow_field, arrow_numbers, like
from dnorm.engine.containers.table import Numbers, Table, field_of
from dnorm.errors import DataError
from dnorm.model.apply import Transform
from dnorm.model.groups import Factor
from dnorm.model.values import Array, to_floats
from dnorm.recipe.select import Field

MASKED = pd.arrays.IntegerArray | pd.arrays.FloatingArray


class PandasFrame(Table):
    def __init__(self, data: pd.DataFrame | pd.Series, name: str | None = None) -> None:
        """`name` is the column that a series stands for, if not its own name."""
        self.data, self.rows = data, len(data)
        if isinstance(data, pd.Series):
            self.frame = data.to_frame(name or (0 if data.name is None else data.name))
        else:
            self.frame = data
        self.place = {str(label): number for number, label in enumerate(self.frame.columns)}
        self.fields = [
            self._field(number, str(label), dtype) for number, (label, dtype) in enumerate(self.frame.dtypes.items())
        ]

    def _field(self, number: int, name: str, dtype: Any) -> Field:
        if isinstance(dtype, pd.ArrowDtype):
            return arrow_field(name, dtype.pyarrow_dtype)
        held = pd.api.types.infer_dtype(self.frame.iloc[:, number]) if dtype == np.dtype(object) else None
        if held in ("decimal", "empty"):  # a Dask frame's schema is empty, so only a recipe that names it can know
            return Field(name, "decimal", "real", None if held == "decimal" else "object")
        return field_of(name, dtype)

    def _column(self, name: str) -> Any:
        """Its array, with the Python decimals of an object column in Arrow's form."""
        column = self.frame.iloc[:, self.place[name]]
        if column.dtype != np.dtype(object):
            return column.array
        if not all(isinstance(value, Decimal) and value.is_finite() for value in column.dropna()):
            raise DataError(f"Column {name!r} holds objects other than finite decimals. Convert it to float.")
        try:
            return pd.arrays.ArrowExtensionArray(pa.array(column, from_pandas=True))
        except pa.ArrowInvalid:  # more digits than any one decimal type has
            return column.where(column.notna(), np.nan).astype(float).array

    def numbers(self, name: str) -> Numbers:
        column = self._column(name)
        if isinstance(column.dtype, pd.ArrowDtype):
            return arrow_numbers(pa.array(column))
        if isinstance(column, MASKED):
            dtype = column.dtype.numpy_dtype
            return Numbers(dtype, lambda rows: to_floats(column[rows].to_numpy(dtype, na_value=0), column[rows].isna()))
        values = np.asarray(column)
        if values.dtype.kind not in "iuf":
            raise DataError(f"Column {name!r} is {column.dtype} in some rows, not numeric. Convert it.")
        return Numbers(values.dtype, lambda rows: to_floats(values[rows]))

    def factor(self, name: str, rows: slice) -> Factor:
        try:
            codes, values = pd.factorize(self.frame.iloc[rows, self.place[name]], use_na_sentinel=False)
        except (TypeError, NotImplementedError):
            raise DataError(f"Column {name!r} holds lists or other objects that cannot be a group key.") from None
        return Factor(codes, values.tolist())

    def apply(self, transform: Transform) -> Any:
        return Table.apply(PandasFrame(self.data, series_name(self.data, transform)), transform)

    def rebuilt(self, transform: Transform, results: Mapping[str, Array]) -> Any:
        arrays: list[Any] = [column for _, column in self.frame.items()]
        added = []
        for column, values in results.items():
            source, target = (
                self.frame.iloc[:, self.place[transform.sources[column]]],
                transform.targets[column],
            )
            if isinstance(source.dtype, pd.ArrowDtype):
                values = pd.arrays.ArrowExtensionArray(like(pa.array(source.array), values))
            elif isinstance(source.array, MASKED):
                values = pd.arrays.FloatingArray(values, np.isnan(values))
            if isinstance(self.data, pd.Series):
                name = target if transform.fitted.options.suffix else self.data.name
                return pd.Series(values, self.data.index.view(), name=name, copy=False)
            if target in self.place:
                arrays[self.place[target]] = values
            else:
                arrays.append(values)
                added.append(target)
        # The frame's own series share its index object, so nothing is aligned or copied.
        index = self.frame.index
        series = [a if isinstance(a, pd.Series) else pd.Series(a, index, copy=False) for a in arrays]
        out = pd.DataFrame(dict(enumerate(series)), index, copy=False)
        out.columns = (
            self.frame.columns.append(pd.Index(added, name=self.frame.columns.name))
            if added
            else self.frame.columns.view()
        )
        out.index, out.attrs = index.view(), self.frame.attrs  # a view, so that renaming it leaves the caller's alone
        return out


def series_name(data: Any, transform: Transform) -> str | None:
    """A series and a model of one column belong together if either has no name."""
    names = list(transform.sources.values())
    return names[0] if data.ndim == 1 and len(names) == 1 and (data.name is None or names[0] == "0") else None
