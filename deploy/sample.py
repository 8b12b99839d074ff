"""Writes a small table to s3://data/raw, for the Compose stack's job to read."""

import numpy as np
import pandas as pd
import s3fs

s3fs.S3FileSystem().makedirs("data", exist_ok=True)
rng = np.random.default_rng(0)
for part in range(4):
    trips = pd.DataFrame({"fare": rng.lognormal(2, 0.8, 10_000), "miles": rng.gamma(2, 2, 10_000)})
    trips.to_parquet(f"s3://data/raw/part-{part}.parquet", storage_options={"anon": False})
