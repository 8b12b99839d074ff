"""The main job, as a user runs it. Writes to the current folder, and needs nothing but an installed dnorm."""

import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd

import dnorm

assert Path(dnorm.__file__).is_relative_to(sys.prefix), "dnorm was imported from a checkout"
assert files(dnorm).joinpath("py.typed").is_file()

rng, rows = np.random.default_rng(0), 5000
trips = pd.DataFrame({"store": rng.choice(["a", "b"], rows), "fare": rng.lognormal(2, 1, rows)})
low, median, high = np.quantile(trips.fare, [0.25, 0.5, 0.75])


def check(table):
    assert table.store.tolist() == trips.store.tolist()
    np.testing.assert_allclose(table.fare, (trips.fare - median) / (high - low), atol=1e-12)


trips.to_parquet("in.parquet")
trips.to_csv("in.csv", index=False)
for kind, read in (("parquet", pd.read_parquet), ("csv", pd.read_csv)):
    job = ["run", f"in.{kind}", f"out.{kind}", "-m", "robust", "--report", f"{kind}.html"]
    subprocess.run([Path(sys.executable).with_name("dnorm"), *job], check=True)
    check(read(f"out.{kind}"))
    assert "fare" in Path(f"{kind}.html").read_text(encoding="utf-8")

frame = dd.from_pandas(trips, npartitions=3)
check(dnorm.fit(frame, "robust").transform(frame).compute())
