"""Makes a small table of taxi trips in examples/output/, normalizes it, and shows it before and after."""

from pathlib import Path

import numpy as np
import pandas as pd

import dnorm

output = Path(__file__).parent / "output"
output.mkdir(exist_ok=True)

rng, rows = np.random.default_rng(0), 100_000
trips = pd.DataFrame(
    {
        "trip_id": np.arange(rows),
        "city": rng.choice(["Lagos", "Lima", "Oslo"], rows),
        "fare": rng.lognormal(2.5, 0.7, rows).round(2),
        "miles": rng.gamma(2, 1.5, rows).round(1),
        "passengers": rng.integers(1, 6, rows),
    }
)
trips.to_parquet(output / "trips.parquet")

recipe = {"fare": "log1p | zscore", "miles": "robust", "passengers": "minmax"}
result = dnorm.run(output / "trips.parquet", output / "scaled.parquet", recipe, overwrite=True)

print(f"Before:\n{trips.head()}\n")
print(f"After:\n{pd.read_parquet(result.destination).head().round(3)}\n")
print(f"Wrote {result.rows:,} rows to {result.destination}\nand the model to {result.model_path}")
