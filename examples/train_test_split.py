"""Fits on the training rows of a Dask DataFrame alone, so that nothing of the test rows leaks into the model."""

from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd

import dnorm

rng, rows = np.random.default_rng(0), 200_000
customers = pd.DataFrame({"income": rng.lognormal(10, 1, rows), "age": rng.integers(18, 90, rows)})
customers["churned"] = (rng.random(rows) < 0.2).astype(int)

# The split needs a seed: a fit may read the rows more than once, and refuses ones that change.
train, test = dd.from_pandas(customers, npartitions=8).random_split([0.8, 0.2], random_state=0)

# The label is not in the recipe, so it stays as it is.
model = dnorm.fit(train, {"income": "winsorize(0.01, 0.99) | log | zscore", "age": "minmax"})
for name, part in (("Train", train), ("Test", test)):
    scaled = model.transform(part).compute()
    print(f"{name}:\n{scaled.agg(['mean', 'std', 'min', 'max']).round(3)}\n")

path = Path(__file__).parent / "output" / "customers.json"
model.save(path)
print("One new customer:", dnorm.load(path).transform_row({"income": 40_000, "age": 35}))
