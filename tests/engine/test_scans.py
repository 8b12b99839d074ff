"""Real reads of a Dask collection: how many a fit takes, which a transform takes, and what if they differ."""

import pickle
import uuid
from collections import Counter

import dask
import dask.array
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import dnorm

PARTS, ROWS = 3, 8000  # more distinct values than one scan can count
Q = 2


class Source:
    """Partitions that record each read, and that `change` may alter from the second read on."""

    def __init__(self, change=None):
        self.reads, self.columns, self.change = Counter(), set(), change

    def frame(self):
        def read(number, columns=None):
            self.reads[number] += 1
            frame = part(number)
            frame = self.change(frame) if self.change and number == 1 and self.reads[number] > 1 else frame
            self.columns.update(frame.columns if columns is None else columns)
            return frame if columns is None else frame[columns]

        token = uuid.uuid4().hex  # or Dask would take two sources for one
        read.__dask_tokenize__ = lambda: token
        divisions = [*range(0, PARTS * ROWS, ROWS), PARTS * ROWS - 1]
        return dd.from_map(read, range(PARTS), meta=part(0)[:0], divisions=divisions, enforce_metadata=False)


def part(number):
    frame = pd.DataFrame(np.random.default_rng(number).gamma(2, 2, (ROWS, 3)), columns=list("abc"))
    return frame.assign(k_id=np.arange(ROWS) % 2, flag=True).set_axis(range(number * ROWS, (number + 1) * ROWS))


@pytest.mark.parametrize(
    ("recipe", "options", "scans"),
    [
        ("log1p | clip(0, 2) | minmax(bounds=(0, 2))", {}, 0),
        ("zscore", {}, 1),
        ("minmax", {}, 1),
        ("clip(0, 9) | log1p | zscore", {}, 1),
        ("zscore | clip(-3, 3) | minmax", {}, 1),
        ("robust", {}, Q),
        ("winsorize | log1p | robust", {}, Q),
        ("winsorize | log1p | zscore", {}, Q + 1),
        ("mad", {}, 2 * Q),
        ("quantile(knots=10)", {}, Q),
        ("yeojohnson", {}, 2),
        ("winsorize | log1p | robust", {"rank_error": 0.01}, 1),
        ("zscore", {"by": "k_id", "unseen": "global"}, 1),
        ("winsorize | log1p | zscore", {"by": "k_id", "unseen": "global"}, Q + 1),
        ({"a": "winsorize | zscore", "b": "robust", "c": "minmax"}, {}, Q + 1),
    ],
)
def test_reads_equal_the_plan(recipe, options, scans):
    source = Source()
    frame = source.frame()
    assert dnorm.explain(frame, recipe, **options).scans == scans
    assert not source.reads
    assert dnorm.fit(frame, recipe, **options).fitted.scans == scans
    assert [source.reads[number] for number in range(PARTS)] == [scans] * PARTS


def test_a_fit_reads_only_its_columns():
    source = Source()
    dnorm.fit(source.frame(), {"a": "robust"}, by="k_id")
    assert source.columns == {"a", "k_id"}


CHANGES = {
    "a row fewer": lambda frame: frame[1:],
    "other values": lambda frame: frame.assign(a=frame.a * 1.01),
    "one value far from any quantile": lambda frame: frame.assign(a=frame.a.mask(frame.a == frame.a.max(), 99.0)),
    "a value gone missing": lambda frame: frame.assign(a=frame.a.mask(frame.a == frame.a.max())),
}
REGROUPINGS = {
    "a new group": lambda frame: frame.assign(k_id=frame.k_id + 1),
    "groups swapped": lambda frame: frame.assign(k_id=1 - frame.k_id),
}


@pytest.mark.parametrize("recipe", ["robust", "sigmaclip | zscore"])
@pytest.mark.parametrize("change", [*CHANGES, *REGROUPINGS])
def test_input_that_changes_between_scans_is_an_error(change, recipe):
    frame = Source((CHANGES | REGROUPINGS)[change]).frame()
    by = {"by": "k_id", "unseen": "global"} if change in REGROUPINGS else {}
    with pytest.raises(dnorm.DataError, match="input changed between scans"):
        dnorm.fit(frame, recipe, **by)


def test_rows_that_only_change_order_are_the_same_input():
    shuffled, steady = (dnorm.fit(Source(change).frame(), "robust") for change in (lambda frame: frame[::-1], None))
    assert_frame_equal(shuffled.params(), steady.params())


def test_a_transform_is_lazy_and_keeps_divisions():
    source, model = Source(), dnorm.fit(part(0))
    frame = source.frame()
    out = model.transform(frame)
    assert (out.divisions, source.reads) == (frame.divisions, {})
    assert len(out.optimize(fuse=False).dask) == len(frame.optimize(fuse=False).dask) + PARTS + 1
    assert_frame_equal(out.compute(), model.transform(pd.concat(map(part, range(PARTS)))), check_exact=True)
    assert set(source.reads.values()) == {1}


@pytest.mark.parametrize(
    ("options", "wanted", "read"),
    [
        ({}, ["a"], {"a"}),
        ({}, ["flag"], {"flag"}),
        ({}, ["c", "a"], {"a", "c"}),
        ({"by": "k_id"}, ["b"], {"b", "k_id"}),
        ({"row_norm": "l2"}, ["b"], {"a", "b", "c"}),
        ({"suffix": "_z", "exclude": ["b", "c"]}, ["a_z"], {"a"}),
    ],
)
def test_projection_passes_through_a_transform(options, wanted, read):
    source, model = Source(), dnorm.fit(part(0), **options)
    out = model.transform(source.frame())[wanted].compute()
    assert_frame_equal(out[:ROWS], model.transform(part(0))[wanted], check_exact=True)
    assert source.columns == read


@pytest.mark.parametrize("kind", ["frame", "array"])
def test_the_model_is_in_the_graph_once(kind):
    x = np.random.default_rng(0).normal(size=(5000, 1))
    model = dnorm.fit(x, "quantile(knots=5000)")
    lazy = (
        dd.from_pandas(pd.DataFrame(x[:40]), npartitions=20) if kind == "frame" else dask.array.ones((40, 1), chunks=2)
    )
    (out,) = dask.optimize(model.transform(lazy))
    assert sum(len(pickle.dumps(task)) > x.nbytes for task in dict(out.__dask_graph__()).values()) == 1


def test_two_models_in_one_graph_stay_apart():
    frame = dd.from_pandas(pd.DataFrame({"x": [0.0, 4.0]}), npartitions=2)
    one, other = dask.compute(*(dnorm.fit(frame, step).transform(frame) for step in ("zscore", "minmax")))
    assert (one.x.tolist(), other.x.tolist()) == ([-1, 1], [0, 1])
