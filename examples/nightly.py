"""A nightly job from one bucket to another, on threads or on the cluster in DASK_SCHEDULER_ADDRESS.

    python examples/nightly.py s3://raw/trips s3://clean/trips s3://clean/models/trips.json

The first night fits a model on all the days so far. Every night applies that one model to the folder
day=YYYY-MM-DD, so that a value means the same on every day. After a failure, run it again: it resumes.
"""

import argparse
import datetime
import os
import sys
from contextlib import nullcontext

import fsspec
from distributed import Client

import dnorm

RECIPE = {"fare": "winsorize(0.001, 0.999) | log1p | zscore", "miles": "robust"}


def normalize(source: str, destination: str, model: str, day: datetime.date) -> dnorm.RunResult:
    store, path = fsspec.url_to_fs(model)
    if not store.exists(path):
        dnorm.fit(source, RECIPE).save(model)
    return dnorm.run(f"{source}/day={day}", f"{destination}/day={day}", dnorm.load(model), overwrite=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("source", "destination", "model"):
        parser.add_argument(name)
    yesterday = datetime.datetime.now(datetime.UTC).date() - datetime.timedelta(days=1)
    parser.add_argument("--day", type=datetime.date.fromisoformat, default=yesterday, help="default: yesterday in UTC")
    options = parser.parse_args()
    try:
        with Client() if os.environ.get("DASK_SCHEDULER_ADDRESS") else nullcontext():
            result = normalize(**vars(options))
    except dnorm.DnormError as error:
        sys.exit(str(error))
    print(f"{result.rows:,} rows to {result.destination}: {result.counts}")
