"""What `dnorm --help` is timed against. Touches nothing."""

import numpy  # noqa: F401
import pyarrow  # noqa: F401
