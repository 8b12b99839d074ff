"""Every method, interface and shape beside its fastest peer: run `python -m tests.benchmarks.sweep --help`."""
