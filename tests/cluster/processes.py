"""Processes that tests start and end, and a table for them to work on."""

import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

ROOT = Path(__file__).parents[2]
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
NO_DASHBOARD = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def environment(extra=None):
    """With this Python's programs first, and none of the user's own cluster or cloud settings."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("AWS_", "DASK_"))}
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return kept | {"PATH": path, "AWS_EC2_METADATA_DISABLED": "true"} | (extra or {})


@contextmanager
def started(command, env=None, **options):
    """A process in a group of its own, which is killed at the end."""
    command = [str(word) for word in command]
    with subprocess.Popen(command, env=environment(env), start_new_session=True, text=True, **options) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def finished(command, env=None, **options):
    """The output of a process that must succeed."""
    with started(command, env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as process:
        out, err = process.communicate(timeout=240)
    assert process.returncode == 0, err
    return out


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def require(found, what):
    if not found:
        (pytest.fail if os.environ.get("DNORM_REQUIRE_SERVERS") == "1" else pytest.skip)(what)
    return found


def write_trips(folder, files=5, rows=2000):
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    for part in range(files):
        trips = pd.DataFrame({"fare": rng.lognormal(2, 1, rows), "miles": rng.normal(5, 2, rows)})
        trips.to_parquet(folder / f"part-{part}.parquet")
    return folder
