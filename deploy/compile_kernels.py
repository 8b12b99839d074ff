"""Compiles all of dnorm's kernels for this processor, into DNORM_CACHE_DIR or the user's cache folder."""

import importlib
import pkgutil

import dnorm
from dnorm.stats.jit import KERNELS

for package in ("stats", "files"):
    for module in pkgutil.walk_packages([f"{dnorm.__path__[0]}/{package}"], f"dnorm.{package}."):
        importlib.import_module(module.name)
for compile_kernel in KERNELS:
    compile_kernel()
print(f"Compiled {len(KERNELS)} kernels.")
