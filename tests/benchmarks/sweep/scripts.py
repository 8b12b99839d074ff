"""Files-to-files jobs: `python -m tests.benchmarks.sweep.scripts TOOL JOB`. Each imports only its own library."""

import json
import sys
import time
from pathlib import Path
from types import SimpleNamespace

from .. import peers
from .formulas import estimator, polars_fit


def by_dnorm(job):
    import dnorm

    dnorm.run(job.src, job.dst, job.method, by=job.by or None, format=job.format)


def by_polars(job):
    peers.polars_source.cache_clear()
    if job.inverse:  # with the parameters saved beforehand, as a model is
        pl, frame, _ = peers.polars_scan(job)
        fitted = json.loads(Path(job.model).read_text())
        peers.polars_sink(job, frame.with_columns(pl.col(x) * s + c for x, ([c], [s]) in fitted.items()))
    elif job.method in ("zscore", "robust"):
        peers.polars_run(job)
    else:
        pl, frame, names = peers.polars_scan(job)
        if job.method == "row_norm":
            frame = frame.with_columns(norm=pl.sum_horizontal(pl.col(names) ** 2).sqrt())
            peers.polars_sink(job, frame.with_columns(pl.col(names) / pl.col("norm")).drop("norm"))
        else:
            peers.polars_sink(job, polars_fit(job.method, frame, names, job.by, "streaming")("forward", frame))


def by_sklearn(job):
    import pandas as pd

    is_csv = job.src.endswith(".csv")
    frame = (pd.read_csv if is_csv else pd.read_parquet)(job.src)
    names = peers.features(job, frame.columns)
    frame[names] = estimator(job.method).fit_transform(frame[names])
    (frame.to_csv if is_csv else frame.to_parquet)(job.dst, index=False)


def by_dask_ml(job):
    from distributed import Client

    with Client(job.scheduler):
        peers.dask_run(job)


def warm_dnorm(job):
    """Prints the seconds of a run that follows one on a tiny set."""
    by_dnorm(SimpleNamespace(**vars(job) | {"src": job.tiny, "dst": f"{job.dst}-tiny"}))
    start = time.perf_counter()
    by_dnorm(job)
    print(time.perf_counter() - start)


TOOLS = {"dnorm": by_dnorm, "polars": by_polars, "sklearn": by_sklearn, "dask-ml": by_dask_ml, "warm": warm_dnorm}

if __name__ == "__main__":
    TOOLS[sys.argv[1]](SimpleNamespace(**json.loads(sys.argv[2])))
