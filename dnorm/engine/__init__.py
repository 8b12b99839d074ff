"""Runs fits and transforms on Dask, for every kind of container."""

import numpy as np

# Freeing one large block teaches glibc to keep blocks of a few megabytes, in place of handing each back to the
# system and faulting it in again for the next batch. The block is never touched, so it costs no memory.
np.empty(30 << 20, np.uint8)
