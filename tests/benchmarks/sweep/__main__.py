"""Time dnorm beside its fastest peer, a Markdown line a row. Writes only under the data folder."""

import argparse
import math
import sys
import tempfile
import time
import traceback
import warnings
from collections import defaultdict
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import groupby
from pathlib import Path

import numpy as np

from ..__main__ import agreement, line
from . import files, memory
from .rows import ROWS

HEADER = ["Row", "Size", "dnorm s", "Fastest peer", "Peer s", "Speed", "Agree", "Notes"]
WARM_UP_ROWS = 20_000  # more distinct values than a one-scan quantile takes, so that the same kernels load
MOST_CALLS, ENOUGH_SECONDS = 7, 0.2
"""In each repeat a side is called until it reaches either, and its best call counts."""
WORST = 15


def measure(row, options):
    """The best seconds and a sample of the result, for each side. A peer that fails is left out."""
    module = memory if row.work in ("memory", "estimator") else files
    of, seconds, samples = row.set(options.rows), defaultdict(lambda: math.inf), {}
    tiny = replace(of, rows=min(of.rows, WARM_UP_ROWS), columns=8, groups=min(of.groups, 10), parts=min(of.parts, 4))
    warm_ups, calls = module.sides(row, tiny, options), {}

    def call(timed):
        files.empty(options.out)
        start = time.perf_counter()
        result = timed()
        return time.perf_counter() - start, result

    for name in warm_ups:
        with forgiven(row, name, calls):
            if (row.work, name) != ("compile", "dnorm"):
                module.sample(call(warm_ups[name]())[1], tiny)
    sides = module.sides(row, of, options)
    for name in sides:
        with forgiven(row, name, calls):
            calls[name] = sides[name]()
    for _ in range(options.repeats):
        for name in list(calls):
            with forgiven(row, name, calls):
                times = []
                while len(times) < MOST_CALLS and sum(times) < ENOUGH_SECONDS:
                    took, result = call(calls[name])
                    if name not in samples or row.cluster:
                        samples[name] = np.nan_to_num(module.sample(result, of), nan=-12345).ravel().tolist()
                    times.append(took)
                    del result
                seconds[name] = min(seconds[name], *times)
    return {name: (seconds[name], samples[name]) for name in calls}


@contextmanager
def forgiven(row, side, calls):
    try:
        yield
    except Exception as error:
        if side == "dnorm":
            raise
        print(f"{row.name}: {side} failed: {error!r:.1000}", file=sys.stderr, flush=True)
        calls.pop(side, None)


def race(row, options):
    """How many times as fast as its fastest peer dnorm is, and the cells that follow the size."""
    results = measure(row, options)
    ours, sample = results.pop("dnorm")
    if not results:
        raise RuntimeError(f"every peer failed, and dnorm took {ours:.3g} s")
    ranked = sorted((took, name, agreement(sample, its) if sample else "-") for name, (took, its) in results.items())
    (theirs, peer, agree), *others = ranked
    if row.work == "compile":
        return None, [f"{ours:.3g}", peer, f"{theirs:.3g}", "-", agree, f"{ours - theirs:.1f} s compiling"]
    notes = ", ".join(f"{name} {took:.3g}" + f" ({same})" * (same != "yes") for took, name, same in others)
    return theirs / ours, [f"{ours:.3g}", peer, f"{theirs:.3g}", f"{theirs / ours:.2f}x", agree, notes]


def growth(row, options):
    of = row.set(options.rows)
    tenth = replace(of, **{field: max(getattr(of, field) // 10, 1) for field in row.tenth})
    (few, least), (many, most) = (files.alone(row, one, options) for one in (tenth, of))
    notes = f"time {many / few:.1f}x, memory {most / least:.2f}x ({least:.0f} to {most:.0f} MB)"
    return None, [f"{many:.3g}", f"itself at {tenth}", f"{few:.3g}", "-", "-", notes]


@contextmanager
def two_workers():
    """Without the TLS of `--workers`, whose key no other process has."""
    from distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster, Client(cluster):
        yield


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks.sweep", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", default=["*"], help="names or globs of the rows to run (default: all)")
    add("--rows", type=int, default=2_000_000, help="rows in a large set of 8 columns (default: %(default)s)")
    add("--repeats", type=int, default=1, help="turns that each side gets; the best counts (default: %(default)s)")
    add("--data", type=Path, default=Path(tempfile.gettempdir(), "dnorm-bench"), help="cache of generated sets")
    add("--list", action="store_true", help="print the rows and their sizes, and run nothing")
    options = parser.parse_args()
    if options.rows < 10_000 or options.repeats < 1:
        parser.error("--rows must be at least 10000, and --repeats at least 1")
    for name in options.names:
        if not any(fnmatchcase(row.name, name) for row in ROWS):
            parser.error(f"no row matches {name!r}: see --list")
    options.data = options.data.absolute()
    return options


def run(row, options):
    try:
        speed, cells = (growth if row.work == "growth" else race)(row, options)
    except Exception:
        print(f"{row.name} failed: {traceback.format_exc(-3)}", file=sys.stderr, flush=True)
        speed, cells = None, ["FAILED", *"-----"]
    line(cells := [row.name, str(row.set(options.rows)), *cells])
    return row, speed, cells


def start_table(title):
    print(f"\n{title}\n")
    line(HEADER)
    line(["---"] * len(HEADER))


def main():
    options, results, start = parse_options(), [], time.perf_counter()
    rows = [row for row in ROWS if any(fnmatchcase(row.name, name) for name in options.names)]
    if options.list:
        print(*(f"{row.name:46}{row.set(options.rows)}" for row in rows), sep="\n")
        return 0
    warnings.simplefilter("ignore")  # the peers' would break up the table
    options.data.mkdir(parents=True, exist_ok=True)
    start_table("Speed is the peer's time over dnorm's. Notes give the slower peers' seconds.")
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=options.data) as scratch:
        options.out = Path(scratch, "out")
        for cluster, some in groupby(rows, lambda row: row.cluster):
            with two_workers() if cluster else nullcontext():
                results += [run(row, options) for row in some]
    for size, large in (("small", False), ("large", True)):
        if ranked := sorted((speed, cells) for row, speed, cells in results if speed and bool(row.share) == large):
            start_table(f"The worst of {len(ranked)} {size} rows; {sum(one[0] < 1 for one in ranked)} are behind.")
            for _, cells in ranked[:WORST]:
                line(cells)
    failed = [row.name for row, _, cells in results if "FAILED" in cells]
    print(f"\n{len(results)} rows in {time.perf_counter() - start:.0f} s. Failed: {', '.join(failed) or 'none'}.")
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
