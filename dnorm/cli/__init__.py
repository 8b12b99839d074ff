"""The `dnorm` command. Only this package prints, or starts a cluster."""

import gc
import os
import re
import sys
from collections.abc import Sequence

from dnorm.cli.overview import print_overview
from dnorm.errors import DnormError, RecipeError

DONE, FAILED, USAGE, DRIFT_FOUND, INTERRUPTED = 0, 1, 2, 3, 130


def main() -> None:
    # Neither BLAS threads nor collecting the garbage of imports helps here, and both delay the start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.set_threshold(100_000)
    status = invoke(sys.argv[1:])
    gc.freeze()
    sys.exit(status)


def invoke(arguments: Sequence[str]) -> int:
    """Runs a command, and gives its exit status. An error that a user can cause is one line, not a traceback."""
    if list(arguments) in ([], ["--help"], ["-h"]):
        print_overview()
        return DONE
    from cyclopts import CycloptsError, UnusedCliTokensError

    from dnorm.cli.commands import app

    try:
        status = app(list(arguments), exit_on_error=False, print_error=False)
        sys.stdout.flush()
        return int(status or DONE)
    except CycloptsError as error:
        # A stray word may be a storage option or a URL, and so hold a secret.
        message = re.sub(r"(?<=\w=)[^\s']+|(?<=://)[^\s/@']+(?=@)|\{.*\}", "...", str(error))
        hint = " Repeat a flag for each of its values." if isinstance(error, UnusedCliTokensError) else ""
        return _fail(f"{message}{hint} See dnorm --help.", USAGE)
    except DnormError as error:
        return _fail(str(error), USAGE if isinstance(error, RecipeError) else FAILED)
    except KeyboardInterrupt:
        return _fail("Interrupted. Run the same command again to go on.", INTERRUPTED)
    except BrokenPipeError:  # whoever read the results has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return DONE


def printable(text: str) -> str:
    """A name must not be able to move the cursor or recolour the terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _fail(message: str, status: int) -> int:
    print(f"dnorm: {printable(message)}", file=sys.stderr)
    return status
