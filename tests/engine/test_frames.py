"""What people do with a frame before and after dnorm has it."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import dnorm


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"t": rng.permutation(40), "fare": rng.normal(size=40), "tip": rng.normal(size=40)})


@pytest.mark.parametrize("options", [{}, {"suffix": "_z"}, {"row_norm": "l2"}])
def test_a_transformed_frame_can_be_narrowed_twice(frame, options):
    model = dnorm.fit(frame, {"fare,tip": "zscore"}, **options)
    lazy, eager = model.transform(dd.from_pandas(frame, 3)), model.transform(frame)
    for name in eager.columns.drop("t"):
        pd.testing.assert_series_equal(lazy.set_index("t")[name].compute(), eager.set_index("t").sort_index()[name])
    pd.testing.assert_frame_equal(lazy.sort_values("fare")[["t"]].compute(), eager.sort_values("fare")[["t"]])


def test_renaming_the_results_axes_leaves_the_callers_alone(frame):
    result, series = dnorm.fit(frame).transform(frame), dnorm.fit(frame.fare).transform(frame.fare)
    result.index.name = result.columns.name = series.index.name = "renamed"
    assert (frame.index.name, frame.columns.name) == (None, None)


def test_quantile_takes_many_small_groups():
    frame = pd.DataFrame({"k": np.arange(30_000) // 3, "x": np.tile([5.0, 1.0, 2.0], 10_000)})
    model = dnorm.fit(frame, "quantile", by="k", memory_limit="1GB")
    np.testing.assert_array_equal(model.transform(frame).x, np.tile([1, 0, 0.5], 10_000))


def test_params_keeps_large_keys_beside_a_null_one():
    frame = pd.DataFrame({"k": pd.array([2**60, 2**60 + 1, None], "Int64"), "x": [1.0, 2, 3]})
    assert dnorm.fit(frame, by="k").params().k.tolist() == [2**60, 2**60 + 1, None]
