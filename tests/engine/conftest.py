"""One fixture that runs a test over every kind of container."""

from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from tests.fixtures.oracle import chunked, partitioned


class Container(NamedTuple):
    make: Callable
    """From a float array of rows by columns, with NaN for what is missing. Columns are named "0", "1", and so on."""
    single: bool = False
    """Whether it holds only the first column."""

    def of(self, x):
        return self.make(x[:, 0].copy() if self.single else x.copy())

    def cut(self, x):
        return x[:, :1] if self.single else x

    @staticmethod
    def values(data):
        data = data.compute() if hasattr(data, "compute") else data
        if isinstance(data, pa.Table | pa.RecordBatch):
            data = data.to_pandas()
        if isinstance(data, pd.DataFrame | pd.Series):
            data = pd.DataFrame(data).astype("Float64").to_numpy(float, na_value=np.nan)
        return np.ma.filled(data, np.nan).reshape(len(data), -1)


def frame(x):
    return pd.DataFrame(x).rename(columns=str)


def table(x):
    return pa.table({str(n): pa.array(column, from_pandas=True) for n, column in enumerate(x.T)})


def decimals(x):
    return frame(x).map(lambda value: None if np.isnan(value) else Decimal(f"{value:.2f}"))


def arrow_decimals(x, kind):
    return pa.table({name: pa.array(column, kind) for name, column in decimals(x).items()})


def sliced(x):
    """Chunks that start inside their buffers, off a byte of the validity bitmap."""
    whole = table(np.vstack([np.full((11, x.shape[1]), np.nan), x]))
    return pa.concat_tables([whole[11:14], whole[14:14], whole[14:]])


def unknown_chunks(x):
    return chunked(x, 3)[da.ones(len(x), dtype=bool, chunks=chunked(x, 3).chunks[0:1])]


CONTAINERS = {
    "numpy": Container(np.ascontiguousarray),
    "numpy by column": Container(np.asfortranarray),
    "numpy strided": Container(lambda x: x.repeat(2, axis=0)[::2]),
    "numpy big-endian": Container(lambda x: x.astype(">f8")),
    "numpy masked": Container(lambda x: np.ma.array(np.nan_to_num(x, nan=99, posinf=np.inf), mask=np.isnan(x))),
    "numpy vector": Container(np.asarray, single=True),
    "pandas": Container(frame),
    "pandas integer labels": Container(pd.DataFrame),
    "pandas duplicate index": Container(lambda x: frame(x).set_axis(np.arange(len(x))[::-1] // 3)),
    "pandas nullable": Container(lambda x: frame(x).astype("Float64")),
    "pandas arrow": Container(lambda x: sliced(x).to_pandas(types_mapper=pd.ArrowDtype)),
    "pandas decimals": Container(decimals),
    "pandas series": Container(pd.Series, single=True),
    "arrow": Container(table),
    "arrow slices": Container(sliced),
    "arrow batch": Container(lambda x: table(x).to_batches()[0]),
    "arrow decimal128": Container(lambda x: arrow_decimals(x, pa.decimal128(12, 2))),
    "arrow decimal256": Container(lambda x: arrow_decimals(x, pa.decimal256(50, 30))),
    "dask frame": Container(lambda x: dd.from_pandas(frame(x), npartitions=3)),
    "dask frame unknown divisions": Container(lambda x: partitioned(pd.DataFrame(x), 3)),
    "dask frame nullable": Container(lambda x: partitioned(frame(x).astype("Float64"), 2)),
    "dask frame arrow": Container(lambda x: partitioned(table(x).to_pandas(types_mapper=pd.ArrowDtype), 2)),
    "dask series": Container(lambda x: partitioned(pd.Series(x, name="0"), 3), single=True),
    "dask array": Container(lambda x: da.from_array(x, (17, 2))),
    "dask array unknown chunks": Container(unknown_chunks),
    "dask vector": Container(lambda x: chunked(x, 3), single=True),
}


@pytest.fixture(params=CONTAINERS.values(), ids=CONTAINERS)
def container(request):
    return request.param
