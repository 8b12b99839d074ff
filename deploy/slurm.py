"""Runs a dnorm command on workers that Slurm starts, over TLS. Needs dask-jobqueue.

    python deploy/slurm.py --interface ib0 --jobs 8 -- run /shared/raw /shared/clean -m robust

The scheduler runs in this process. The nodes must share this Python environment and your home folder.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import dask.config
from dask_jobqueue import SLURMCluster
from distributed import Client

from dnorm.cli import invoke


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--interface", required=True, help="the network between the nodes, such as ib0")
    parser.add_argument("--jobs", type=int, default=4, help="Slurm jobs to submit (default: %(default)s)")
    parser.add_argument("--cores", type=int, default=8, help="workers in each job (default: %(default)s)")
    parser.add_argument("--memory", default="16GB", help="for each job (default: %(default)s)")
    parser.add_argument("--walltime", default="04:00:00", help="of each job (default: %(default)s)")
    parser.add_argument("--patience", default="2h", help="how long to wait in the queue (default: %(default)s)")
    parser.add_argument("--queue")
    parser.add_argument("--account")
    parser.add_argument("command", nargs="+", help="dnorm's arguments, after --")
    options = parser.parse_args()

    with (
        tempfile.TemporaryDirectory(prefix=".dnorm-tls-", dir=Path.home()) as keys,
        SLURMCluster(
            n_workers=options.jobs * options.cores,
            cores=options.cores,
            processes=options.cores,
            memory=options.memory,
            walltime=options.walltime,
            queue=options.queue,
            account=options.account,
            interface=options.interface,
            job_name="dnorm",
            security=True,  # other users of the nodes could otherwise run code as you
            shared_temp_directory=keys,
            scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
        ) as cluster,
        Client(cluster),
        dask.config.set({"dnorm.worker-timeout": options.patience, "scheduler-address": None}),
    ):
        return invoke(options.command)


if __name__ == "__main__":
    sys.exit(main())
