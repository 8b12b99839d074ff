"""Small inputs that are easy to get wrong, on one partition and on several, some of them empty."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import dnorm
from dnorm.model.describe import remarks
from tests.fixtures.oracle import partitioned

NAN = np.nan
THREE = np.array([1.0, 2, 3])
Z = [-(1.5**0.5), 0, 1.5**0.5]
CENTRING = ["zscore", "minmax", "meannorm", "robust", "mad"]


@pytest.fixture(params=[1, 3], ids=["whole", "in parts"])
def fit(request):
    def fit(x, recipe="zscore", **options):
        frame = x if isinstance(x, pd.DataFrame) else pd.DataFrame({"x": x})
        return dnorm.fit(frame if request.param == 1 else partitioned(frame, request.param), recipe, **options)

    return fit


def scaled(model, x):
    return model.transform(pd.DataFrame({"x": x})).x


@pytest.mark.parametrize(
    ("x", "recipe", "expected"),
    [
        ([1, 2, 2, 2, 3], "robust", [-1, 0, 0, 0, 1]),
        ([1, 2, 2, 2, 3], "mad", [-1, 0, 0, 0, 1]),
        ([1, 2, 3, 4], "quantile", [0, 1 / 3, 2 / 3, 1]),
        ([1, NAN, 3, 5], "robust", [-1, NAN, 0, 1]),
        ([27.31] * 1000, "zscore", [0] * 1000),
        ([0.3, 0.1 + 0.2], "zscore", [0, 0]),
        ([0.3, 0.1 + 0.2], "minmax(2, 5)", [2, 2]),
        ([1, np.nextafter(1, 2)], "log | zscore", [0, 0]),
        ([0, 0], "maxabs | unitnorm", [0, 0]),
        ([7], "zscore(ddof=1)", [0]),
        (1e15 + np.array([0, 1, 3]), "minmax", [0, 1 / 3, 1]),
        (THREE * 1e-200, "zscore", Z),
        (THREE * 1e200, "zscore", Z),
        (np.float32(THREE * 1e20), "zscore", Z),
        ([-1.7e308, 0, 1.7e308], "minmax", [0, 0.5, 1]),
        ([-1.7e308, 0, 1.7e308], "zscore", Z),
        ([1.7e308] * 4, "unitnorm(l1)", [0.25] * 4),
        (np.int8([-100, 0, 100]), "minmax", [0, 0.5, 1]),
        (np.int8([-128, 64]), "maxabs", [-1, 0.5]),
        (np.uint64([0, 2**63, 2**64 - 1]), "minmax", [0, 0.5, 1]),
        ([2**62] * 4, "zscore", [0] * 4),
    ],
    ids=lambda value: str(value)[:24],
)
def test_values(fit, x, recipe, expected):
    out = scaled(fit(x, recipe), x)
    rounding = 4 * np.finfo(out.dtype).eps if np.any(expected) else 0
    assert_allclose(out, expected, rtol=rounding, atol=rounding)


@pytest.mark.parametrize(
    ("x", "recipe", "expected"),
    [
        (range(1, 101), "robust", {"q0.25": 25.75, "q0.5": 50.5, "q0.75": 75.25}),
        ([1, 2, 3, 4, 5, 1000], "winsorize(0, 0.75)", {"winsorize.high": 4.75}),
        ([2**62] * 4, "zscore", {"mean": 2**62, "zscore.scale": 1}),
        ([1, 100], "log | robust", {"robust.center": np.log(100) / 2}),
        ([1, NAN, 3], "zscore", {"count": 2, "missing": 1, "min": 1, "max": 3, "mean": 2, "variance": 1}),
    ],
)
def test_what_is_learned(fit, x, recipe, expected):
    assert fit(x, recipe).params().iloc[0][list(expected)].to_dict() == expected


def test_a_scale_that_grows_over_64_partitions():
    x = np.random.default_rng(0).lognormal(size=32_000) * np.geomspace(1, 100, 32_000)
    learned = dnorm.fit(partitioned(pd.Series(x), 64), "robust").params().iloc[0]
    low, median, high = np.quantile(x, [0.25, 0.5, 0.75])
    assert (learned["robust.center"], learned["robust.scale"]) == (median, high - low)


@pytest.mark.parametrize("recipe", ["zscore", "minmax", "robust"])
@pytest.mark.parametrize("base", [2**52, 2**60, -(2**62)])
def test_large_integers_are_scaled_rightly_or_refused_by_name(fit, base, recipe):
    x = base + np.arange(3)
    try:
        out = scaled(fit(x, recipe), x)
    except dnorm.DataError as error:
        assert "Column 'x'" in str(error)
    else:
        assert_allclose(out, scaled(fit(THREE, recipe), THREE))


def test_large_integers_beside_a_small_one_are_not_flattened_either(fit):
    x = np.append(0, 2**60 + np.arange(300))
    with pytest.raises(dnorm.DataError, match=r"Column 'x'.*float64"):
        fit(x, "quantile")


@pytest.mark.parametrize(
    "x",
    [[1_700_000_000 * 10**9] * 9 + [1_700_100_000 * 10**9], [1, 2, 3, 4, 5, 6, 7, 2**60 + 1, 2**62]],
    ids=["tied clock", "heavy tail"],
)
def test_large_integers_that_are_far_apart_are_not_refused(fit, x):
    floats = np.array(x, float)
    assert_array_equal(scaled(fit(x, "robust"), x), scaled(fit(floats, "robust"), floats))


def test_bounds_that_float64_cannot_tell_apart_are_refused():
    with pytest.raises(dnorm.RecipeError, match="bounds"):
        dnorm.steps.minmax(bounds=(2**60, 2**60 + 2))


def test_nanosecond_clocks_are_scaled(fit):
    x = 1_700_000_000 * 10**9 + np.arange(3) * (3600 * 10**9 + 1)
    assert_allclose(scaled(fit(x), x), Z, atol=1e-9)


def test_a_group_with_a_large_offset(fit):
    frame = pd.DataFrame({"k": list("aaabbb"), "x": [*(1e9 + THREE), *THREE]})
    assert_allclose(fit(frame, by="k").transform(frame).x, Z + Z, rtol=1e-15)


def test_nullable_integers(fit):
    x = pd.array([1, None, 3], "Int64")
    pd.testing.assert_extension_array_equal(scaled(fit(x), x).array, pd.array([-1, None, 1], "Float64"))


@pytest.mark.parametrize("recipe", [*CENTRING, "maxabs", "unitnorm", "winsorize", "sigmaclip", "quantile", "boxcox"])
def test_all_null_stays_null_and_cannot_scale_a_later_value(fit, recipe):
    x = pd.array([None] * 3, "Float64")
    model = fit(x, recipe)
    assert scaled(model, x).isna().all()
    assert remarks(model.fitted) == ["All missing: 'x'."]
    with pytest.raises(dnorm.DataError, match=r"'x' holds 1\.0.*all missing at fit"):
        scaled(model, [1.0])


def test_the_summary_names_columns_with_no_spread(fit):
    model = fit(pd.DataFrame({"flat": 4.0, "peak": [1, 2, 2, 2, 3], "fine": range(5)}), "robust")
    assert remarks(model.fitted) == ["Constant: 'flat'.", "No spread, so a scale of 1: 'peak'."]


def test_minmax_clips_new_values(fit):
    assert scaled(fit([0, 1], "minmax(clip=True)"), [2, 3]).tolist() == [1, 1]


def test_columns_bind_by_name(fit):
    frame = pd.DataFrame({"a": [0, 2], "b": [100, 300]})
    assert fit(frame).transform(frame[["b", "a"]]).to_dict("list") == {"b": [-1, 1], "a": [-1, 1]}


@pytest.mark.parametrize("recipe", ["zscore", "robust", "clip(0, 9) | minmax", "tanh | zscore", "quantile", "boxcox"])
@pytest.mark.parametrize("bad", [np.inf, -np.inf])
def test_infinity_is_an_error_or_missing(fit, recipe, bad):
    x = [1, bad, 3]
    for attempt in (lambda: fit(x, recipe), lambda: scaled(fit([1, 3], recipe), x)):
        with pytest.raises(dnorm.DataError, match=f"Column 'x' holds {bad}"):
            attempt()
    model = fit(x, recipe, invalid="missing")
    assert_allclose(scaled(model, x), scaled(fit([1, NAN, 3], recipe), [1, NAN, 3]), atol=1e-6)
    assert model.params()[["count", "missing", "invalid"]].to_numpy().tolist() == [[2, 0, 1]]


@pytest.mark.parametrize(
    ("recipe", "bad"), [("log | zscore", 0), ("log | robust", -1), ("log1p | minmax", -1), ("boxcox", 0)]
)
def test_a_value_outside_a_domain_is_an_error_or_counted(fit, recipe, bad):
    with pytest.raises(dnorm.DataError, match=rf"Column 'x' holds {bad}\.0"):
        fit([1, bad, 3], recipe)
    assert fit([1, bad, 3], recipe, invalid="missing").params()["invalid"][0] == 1


def test_a_result_that_overflows_the_output_type(fit):
    seen, new = np.float32([0, 1e-10]), np.float32([0, 1e30])
    with pytest.raises(dnorm.DataError, match=r"Column 'x' holds 1.*float32"):
        scaled(fit(seen, "minmax"), new)
    assert_array_equal(scaled(fit(seen, "minmax", invalid="missing"), new), [0, NAN])


def test_quantile_between_knots_that_are_further_apart_than_the_largest_float(fit):
    assert scaled(fit([-1.7e308, 1.7e308], "quantile"), [0.0]).tolist() == [0.5]


@given(st.floats(-1e300, 1e300), st.lists(st.integers(0, 2), min_size=1, max_size=50), st.sampled_from(CENTRING))
def test_a_column_within_rounding_of_a_constant_maps_to_zero(value, ulps, recipe):
    x = value + np.spacing(value) * np.array(ulps)
    assert_array_equal(dnorm.fit(x, recipe).transform(x), 0)


@given(st.integers(-900, 900), st.sampled_from([*CENTRING, "maxabs", "unitnorm", "unitnorm(l1)", "quantile"]))
def test_the_unit_of_measure_changes_nothing(exponent, recipe):
    x = np.random.default_rng(1).normal(1, 1, 30)
    other = np.ldexp(x, exponent)
    assert_allclose(dnorm.fit(other, recipe).transform(other), dnorm.fit(x, recipe).transform(x), atol=1e-14)
