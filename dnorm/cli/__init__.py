"""The `dnorm` command. Only this package prints, or starts a cluster."""

import gc
import os


def main() -> None:
    # Neither BLAS threads nor collecting the garbage of imports helps here, and both delay the start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)
    from dnorm.cli.commands import app

    try:
        app(prog_name="dnorm")
    finally:
        gc.freeze()
