"""The same input and partitioning give the same bits on any scheduler."""

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from pandas.testing import assert_frame_equal

import dnorm
from dnorm.model.codec import dumps

RECIPE = {"a": "winsorize | symlog | robust", "b": "yeojohnson", "c": "quantile(knots=20)"}


@pytest.fixture(scope="module")
def client():
    where = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=True, **where) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def frame():
    rng = np.random.default_rng(0)
    values = pd.DataFrame(rng.standard_t(3, (20_000, 3)) + 5, columns=list("abc"))
    return dd.from_pandas(values.assign(k=rng.choice(["x", "y", None], len(values))), npartitions=5)


def outcome(data, scheduler, recipe, options):
    with dask.config.set(scheduler=scheduler):
        model = dnorm.fit(data, recipe, **options)
        return dumps(model.fitted), pd.DataFrame(model.transform(data).compute())


@pytest.mark.parametrize("options", [{}, {"by": "k", "unseen": "global", "rank_error": 0.02}, None])
def test_same_bits(client, frame, options):
    work = (RECIPE, options) if options is not None else ("zscore", {})
    data = frame if options is not None else frame[["a", "b"]].to_dask_array()
    model, values = outcome(data, "threads", *work)
    before = client.run(lambda dask_worker: dask_worker.state.executed_count)
    for scheduler in ("sync", client):
        other_model, other_values = outcome(data, scheduler, *work)
        assert other_model == model
        assert_frame_equal(other_values, values, check_exact=True)
    assert client.run(lambda dask_worker: dask_worker.state.executed_count) != before


def test_persisted_data_and_errors_on_a_cluster(client, frame):
    with dask.config.set(scheduler=client):
        held = client.persist(frame)
        model = dnorm.fit(held)
        with pytest.raises(dnorm.DataError, match="Column 'a' holds -"):
            dnorm.fit(held, {"a": "log | zscore"})
    assert dumps(model.fitted) == dumps(dnorm.fit(frame).fitted)
