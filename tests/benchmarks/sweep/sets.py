"""The sweep's tables, in memory and as files. Writes only under the cache folder that it is given."""

from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.csv

from .. import data

# What each kind makes of a column of `data.dense`.
KINDS = {
    "positive": lambda x, rng: rng.lognormal(0, 0.5, len(x)),
    "mostly-null": lambda x, rng: pa.array(x, mask=rng.random(len(x)) < 0.95),
    "some-null": lambda x, rng: pa.array(x, mask=rng.random(len(x)) < 0.05),
    "float32": lambda x, rng: rng.normal(50, 10, len(x)).astype(np.float32),
    "decimal": lambda x, rng: pa.array(x).cast(pa.decimal128(18, 4)),
}


@dataclass(frozen=True)
class Set:
    kind: str  # dense, sorted, long-keys or a key of KINDS
    rows: int
    columns: int
    groups: int
    parts: int  # files, or Dask partitions

    def __str__(self):
        more = [f"{count:,} {what}" for what, count in (("groups", self.groups), ("parts", self.parts)) if count > 1]
        return ", ".join([f"{self.rows:,} x {self.columns:,}", *more])

    @property
    def names(self):
        return [f"x{i}" for i in range(self.columns)]

    @property
    def part_rows(self):
        return -(-self.rows // self.parts)


@lru_cache(8)
def keys(groups, width):
    return pa.array([f"store-{i:0{width}}" for i in range(groups)])


def part(of, start, n):
    rng, dense = np.random.default_rng([data.SEED, start]), data.dense(start, n, of.columns)
    stores = keys(of.groups or 1000, 94 if of.kind == "long-keys" else 3)
    change = KINDS.get(of.kind, lambda x, rng: x)
    features = {name: change(dense[name].to_numpy(), rng) for name in of.names}
    return pa.table({"id": dense["id"], "store": stores.take(rng.integers(len(stores), size=n))} | features)


@lru_cache(8)
def table(of):
    whole = data.whole(partial(part, of), of.rows)
    if of.kind == "sorted":
        return pa.table({x: np.sort(whole[x]) if x in of.names else whole[x] for x in whole.column_names})
    return whole


def path(cache, of, form):
    """A folder of Parquet files, or one CSV file."""

    def write(folder, rows):
        if form == "csv":
            pyarrow.csv.write_csv(table(of), folder / "all.csv")
        else:
            data.files(table(of).slice if of.kind == "sorted" else partial(part, of), folder, rows, of.part_rows)

    name = f"{form}-{of.kind}-{of.columns}c-{of.groups}g-{of.parts}p"
    folder = data.ensure(cache / "sweep", name, of.rows, {name: write})
    return str(folder / "all.csv" if form == "csv" else folder)
