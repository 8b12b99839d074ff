"""Moments against exact arithmetic, and against NIST's certified values."""

import re
import statistics

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import dnorm
from tests.fixtures.oracle import chunked


@given(
    st.sampled_from([0, 1, -1e9, 1e14]),
    st.sampled_from([1e-290, 1e-200, 1e-121, 1, 1e119, 1e200, 1e290]),
    st.sampled_from([2, 7, 2048, 5000]),
    st.sampled_from([1, 2, 11]),
    st.booleans(),
)
def test_any_offset_magnitude_and_partitioning(offset, size, rows, parts, gaps):
    x = (offset + np.sort(np.random.default_rng(rows).gamma(2, 1, rows))) * size
    given = np.insert(x, np.arange(0, rows, 2), np.nan) if gaps else x
    learned = dnorm.fit(chunked(given, parts)).params().iloc[0]
    assert tuple(learned[["count", "missing", "min", "max"]]) == (rows, len(given) - rows, x.min(), x.max())
    assert learned["mean"] == pytest.approx(statistics.mean(x.tolist()), rel=1e-14, abs=0)
    assert learned["sd"] == pytest.approx(statistics.pstdev(x.tolist()), rel=1e-12, abs=0)


@pytest.mark.parametrize("parts", [1, 7])
@pytest.mark.parametrize("name", ["Lew", "Lottery", "Mavro", "NumAcc1", "NumAcc2", "NumAcc3"])
def test_nist_as_closely_as_numpy(public_data, name, parts):
    text = (public_data / "nist" / f"{name}.txt").read_text()
    x = np.array(re.findall(r"(?m)^ *(-?[\d.]+) *$", text), float)
    labels = r"ybar:|mean +=", r" s:|standardDeviation +="
    mean, sd = (float(re.search(rf"(?:{label}) +(\S+)", text)[1]) for label in labels)
    assert (x.mean(), x.std(ddof=1)) == pytest.approx((mean, sd), rel=1e-8)
    learned = dnorm.fit(chunked(x, parts), "zscore(ddof=1)").params().iloc[0]
    for ours, numpys, certified in (
        (learned["zscore.center"], x.mean(), mean),
        (learned["zscore.scale"], x.std(ddof=1), sd),
    ):
        assert abs(ours - certified) <= abs(numpys - certified) + 4 * np.spacing(abs(certified))
