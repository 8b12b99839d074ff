"""The public model: what it shows, and serving one row."""

import pickle
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import dnorm
from tests.fixtures.oracle import ORACLE, same_bits
from tests.fixtures.saved import MODEL_V1

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(RNG.gamma(2, 1, (40, 3)), columns=list("abc")).assign(k=["u", None] * 20)
FRAME.loc[3, "a"] = np.nan


def by_row(model, frame):
    return pd.DataFrame([model.transform_row(row) for row in frame.to_dict("records")])


@pytest.mark.parametrize("by", [None, "k"])
def test_a_row_gets_the_batchs_bits_for_every_step(by):
    frame = pd.DataFrame({f"{n}{c}": FRAME[c] for n in range(len(ORACLE)) for c in "ab"} | {"k": FRAME.k})
    model = dnorm.fit(frame[:30], {f"{n}[ab]": step for n, step in enumerate(ORACLE)}, by=by)
    same_bits(by_row(model, frame).drop(columns="k"), model.transform(frame).drop(columns="k"))


@pytest.mark.parametrize(
    "options",
    [
        {"suffix": "_z"},
        {"dtype": "float32"},
        {"row_norm": "l2"},
        {"row_norm": "l1", "dtype": "float32"},
        {"by": "k", "unseen": "global"},
        {"by": "k", "unseen": "missing", "row_norm": "max"},
    ],
    ids=str,
)
def test_a_row_gets_the_batchs_bits_under_every_option(options):
    model = dnorm.fit(FRAME, {"a": "log | zscore", "b": "robust", "c": "log | zscore"}, invalid="missing", **options)
    new = FRAME.assign(k=["u", None, "new", "u"] * 10, c=FRAME.c - 1)
    assert_frame_equal(by_row(model, new), model.transform(new), check_exact=True, check_dtype=False)


def test_a_row_takes_any_number_and_keeps_null_and_other_keys():
    model = dnorm.fit(pd.DataFrame({"x": [0, 4]}), "minmax")
    for value in (1, 1.0, np.float32(1), np.int8(1), Decimal(1)):
        row = {"note": [1], "x": value}
        assert model.transform_row(row) == {"note": [1], "x": 0.25}
        assert row["x"] is value
    assert model.transform_row({"x": None}) == {"x": None}
    assert np.isnan(model.transform_row({"x": np.nan})["x"])


def test_a_rows_labels_bind_by_their_text_as_a_frames_do():
    frame = pd.DataFrame([[0.0], [4.0]])
    assert dnorm.fit(frame, "minmax").transform_row({0: 1.0}) == {0: 0.25}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"k": "u"}, "needs 'a'"),
        ({"a": 1.0}, "needs 'k'"),
        ({"a": "1", "k": "u"}, "'a' holds '1', which is not a number"),
        ({"a": True, "k": "u"}, "not a number"),
        ({"a": 0.0, "k": "u"}, r"'a' holds 0\.0"),
        ({"a": 10**400, "k": "u"}, "'a' holds inf"),
        ({"a": 1.0, "k": "z"}, "k='z' was not seen"),
    ],
)
def test_a_bad_row(row, message):
    with pytest.raises(dnorm.DataError, match=message):
        dnorm.fit(FRAME, {"a": "log | zscore"}, by="k").transform_row(row)


def test_serving_imports_nothing_heavy():
    script = """
import sys, dnorm
model = dnorm.load(sys.argv[1])
row = model.transform_row(dict.fromkeys(model.columns, 2.0) | {"store": "a", "day": 1})
repr(model)
print(row["zscore"] != 2.0, {"dask", "distributed", "pandas", "pyarrow", "numba", "llvmlite"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script, MODEL_V1], text=True).strip() == "True set()"


def test_params_is_a_tidy_table_and_a_copy():
    model = dnorm.fit(FRAME, {"a": "robust", "b": "zscore"}, by="k")
    table = model.params()
    assert table[["column", "k"]].fillna("null").to_numpy().tolist() == [[c, k] for c in "ab" for k in ("u", "null")]
    a = FRAME.a[1::2].dropna()
    expected = {"count": 19, "missing": 1, "min": a.min(), "max": a.max(), "mean": a.mean(), "variance": a.var(ddof=0)}
    expected |= {"q0.25": a.quantile(0.25), "robust.center": a.median()}
    assert table.iloc[1][list(expected)].to_dict() == pytest.approx(expected, rel=1e-13)
    before = table.copy()
    table.loc[:, ["mean", "robust.center"]] = 0.0
    assert_frame_equal(model.params(), before)


def test_repr_and_pickle():
    model = dnorm.fit(FRAME, {"a": "winsorize(0.05) | zscore"}, by="k")
    assert repr(model) == "dnorm.Model: 1 column, fitted on 40 rows, 2 groups by k\n  a  winsorize(low=0.05) | zscore"
    assert_frame_equal(pickle.loads(pickle.dumps(model)).transform(FRAME), model.transform(FRAME), check_exact=True)


def test_every_public_name_loads_and_errors_share_a_base():
    things = [getattr(dnorm, name) for name in dnorm.__all__]
    errors = [thing for thing in things if isinstance(thing, type) and issubclass(thing, Exception)]
    assert len(errors) > 1
    assert all(issubclass(error, dnorm.DnormError) for error in errors)


def test_update_keeps_to_a_memory_limit():
    model, many = dnorm.fit(FRAME, by="k"), pd.DataFrame(1.0, range(50_000), list("abc")).assign(k=range(50_000))
    with pytest.raises(dnorm.DnormError, match="memory"):
        model.update(many, memory_limit="1MiB")
    assert_frame_equal(model.update(FRAME, memory_limit="1GB").params(), model.update(FRAME).params())
