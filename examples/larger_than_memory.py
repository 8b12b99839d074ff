"""Scales a table by its exact medians and quartiles, on two workers that together cannot hold it.

The table and the result each take --gigabytes of disk under examples/output/.
"""

import argparse
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client, LocalCluster

import dnorm

COLUMNS, FILE_ROWS = 8, 1_000_000


def generate(folder: Path, rows: int) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    for start in range(0, rows, FILE_ROWS):
        readings = {f"sensor_{n}": rng.lognormal(n, 1, min(FILE_ROWS, rows - start)) for n in range(COLUMNS)}
        pq.write_table(pa.table(readings), folder / f"part-{start // FILE_ROWS}.parquet", use_dictionary=False)


if __name__ == "__main__":  # each worker process imports this file
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=4, help="the table's size (default: %(default)s)")
    output = Path(__file__).parent / "output"
    generate(output / "readings", round(parser.parse_args().gigabytes * 1e9 / (8 * COLUMNS)))

    # Without security, any user of this machine could run code on the workers.
    private = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "security": True}
    with LocalCluster(n_workers=2, threads_per_worker=1, memory_limit="1GB", **private) as cluster, Client(cluster):
        result = dnorm.run(output / "readings", output / "scaled", "robust", memory_limit="1GB", overwrite=True)
    print(f"{result.rows:,} rows, {result.bytes_read / 1e9:.2f} GB, {result.scans} scans to fit: {result.destination}")
