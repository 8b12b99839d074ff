"""Mergeable summaries, and the statistics that take rounds of them. NumPy and Numba; no I/O."""
