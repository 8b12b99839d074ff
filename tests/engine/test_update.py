"""An updated or merged model equals a fit on all the data."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import dnorm
from dnorm.model.codec import dumps
from tests.fixtures.oracle import partitioned

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"k": np.arange(300) // 70, "x": RNG.gamma(2, 2, 300) - 0.5, "y": 1e9 + RNG.normal(size=300)})
FRAME.loc[100:199, "y"] = np.nan
PARTS = [FRAME[:100], FRAME[100:200], FRAME[200:]]


@pytest.mark.parametrize("options", [{"exclude": "k"}, {"by": "k", "unseen": "global"}], ids=["plain", "grouped"])
@pytest.mark.parametrize(
    ("recipe", "own"),
    [
        *((step, {}) for step in ("zscore(ddof=1)", "minmax", "meannorm", "maxabs", "unitnorm('l1')", "symlog")),
        ("zscore | clip(-1, 1) | minmax", {"suffix": "_s"}),
        ({"x": "log | zscore", "y": "clip(0)"}, {"invalid": "missing"}),
        ({"x": "log | winsorize | robust", "y": "quantile"}, {"rank_error": 0.01, "invalid": "missing"}),
    ],
    ids=str,
)
def test_equal_to_a_fit_on_everything(recipe, own, options, tmp_path):
    whole = dnorm.fit(FRAME, recipe, **own, **options)
    for number, part in enumerate(PARTS):
        dnorm.fit(part, recipe, **own, **options).save(tmp_path / f"{number}.json")
    a, b, c = (dnorm.load(tmp_path / f"{number}.json") for number in range(3))
    before = dumps(a.fitted)
    updated = a.update(partitioned(PARTS[1], 2)).update(PARTS[2])
    for model in (updated, dnorm.merge([c, dnorm.merge(iter([b, a]))])):
        assert_frame_equal(model.params(), whole.params(), rtol=1e-12, atol=1e-14)
        assert_allclose(model.transform(FRAME), whole.transform(FRAME), atol=1e-12)
    assert dumps(a.fitted) == before


def test_an_update_with_no_rows_changes_nothing():
    model = dnorm.fit(FRAME)
    assert_frame_equal(model.update(FRAME[:0]).params(), model.params())


@pytest.mark.parametrize(
    ("recipe", "reason"),
    [("robust", "rank_error"), ("sigmaclip | zscore", "depends on another"), ("yeojohnson", "Fit again")],
)
def test_other_recipes_are_refused_with_the_reason(recipe, reason):
    model = dnorm.fit(FRAME, {"x": recipe})
    for attempt in (lambda: model.update(FRAME), lambda: dnorm.merge([model, model])):
        with pytest.raises(dnorm.ModelError, match=f"column 'x'.*{reason}"):
            attempt()


@pytest.mark.parametrize(
    ("recipe", "options", "reason"),
    [
        ({"x": "minmax"}, {}, "'zscore' and also 'minmax'"),
        ("zscore", {}, "only some"),
        ({"x": "zscore"}, {"by": "k"}, "by is"),
    ],
)
def test_unlike_models_are_refused(recipe, options, reason):
    with pytest.raises(dnorm.ModelError, match=reason):
        dnorm.merge([dnorm.fit(FRAME, {"x": "zscore"}), dnorm.fit(FRAME, recipe, **options)])


@pytest.mark.parametrize("models", [[], ["model.json"]])
def test_only_models_merge(models):
    with pytest.raises(dnorm.DnormError, match="model"):
        dnorm.merge(models)


def test_an_update_needs_every_column():
    with pytest.raises(dnorm.DataError, match="needs 'y'"):
        dnorm.fit(FRAME).update(FRAME.drop(columns="y"))


def test_an_update_does_not_flatten_large_integers():
    with pytest.raises(dnorm.DnormError, match=r"'0'.*float64"):
        dnorm.fit(np.array([2**60])).update(np.array([2**60 + 1]))
