"""Where a command's tasks run: threads, worker processes started here, or someone's scheduler."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from dnorm.api.fitting import parse_size
from dnorm.cli.flags import ClusterFlags
from dnorm.errors import RecipeError, StorageError


@contextmanager
def connected(flags: ClusterFlags) -> Iterator[None]:
    if flags.scheduler and flags.workers:
        raise RecipeError("Give --scheduler to use a cluster, or --workers to start one, not both.")
    if flags.workers is not None and flags.workers < 1:
        raise RecipeError("--workers must be at least 1.")
    if not (flags.scheduler or flags.workers):
        yield
        return
    from distributed import Client, LocalCluster

    with ExitStack() as stack:
        if flags.workers:
            cluster = LocalCluster(
                n_workers=flags.workers,
                threads_per_worker=1,
                memory_limit=parse_size(flags.memory_limit) or "auto",
                host="127.0.0.1",
                protocol="tcp://",
                dashboard_address="127.0.0.1:0",
                silence_logs=logging.CRITICAL,
            )
            stack.enter_context(Client(stack.enter_context(cluster)))
        else:
            try:
                stack.enter_context(Client(flags.scheduler))
            except (OSError, ValueError) as error:
                raise StorageError(f"Cannot reach the scheduler {flags.scheduler}: {error}") from None
        yield
