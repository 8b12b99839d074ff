"""Kernels: loops that Numba compiles once, and that later runs load as machine code without Numba.

Importing Numba and waking its own cache takes longer than scanning gigabytes, so a kernel is built
as a C function and its object file is kept. That sets the rules for writing one: an array arrives as
a bare pointer (one index, no length, no bounds check), and nothing may be allocated or raised.
Kernels run without the GIL.
"""

from __future__ import annotations

import ctypes
import hashlib
import inspect
import os
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]
Int32s = NDArray[np.int32]
P = ParamSpec("P")
F = TypeVar("F", bound=Callable[..., Any])

_ARRAYS: dict[str, np.dtype[Any]] = {
    "Bytes": np.dtype(np.uint8),
    "Int32s": np.dtype(np.int32),
    "Floats": np.dtype(np.float64),
    "Ints": np.dtype(np.int64),
}
_POINTER_AT = ctypes.c_void_p.from_address
_helpers: dict[Callable[..., Any], set[str]] = {}
_lock = threading.Lock()

KERNELS: list[Callable[[], Any]] = []
"""Calling each of these compiles every kernel that has been imported."""


def helper(*fastmath: str) -> Callable[[F], F]:
    """Marks a function that kernels call. `fastmath` flags apply to it alone."""

    def register(function: F) -> F:
        _helpers[function] = set(fastmath)
        return function

    return register


def lesser(one: float, other: float) -> float:
    """For kernels: `min` of values that are not NaN. Unlike `min`, it lets a loop use vectors."""
    return min(one, other)


def greater(one: float, other: float) -> float:
    return max(one, other)


def brief_kernel(function: Callable[P, int]) -> Callable[P, int]:
    """A kernel that keeps the GIL, since handing it over would take longer than the call."""
    return kernel(function, ctypes.PYFUNCTYPE)


def kernel(function: Callable[P, int], prototype: Any = ctypes.CFUNCTYPE) -> Callable[P, int]:
    """Compiles on first use. Each parameter is annotated `int`, `Bytes`, `Int32s`, `Floats` or `Ints`."""
    kinds = [_ARRAYS.get(kind) for name, kind in function.__annotations__.items() if name != "return"]

    @cache
    def native() -> Any:
        with _lock:
            address = _load(function, tuple(kinds))
        types = [ctypes.c_int64 if kind is None else ctypes.c_void_p for kind in kinds]
        return prototype(ctypes.c_int64, *types)(address)

    @wraps(function)
    def call(*args: Any) -> int:
        plain = [arg if kind is None else _address(arg, kind) for arg, kind in zip(args, kinds, strict=True)]
        return cast(int, native()(*plain))

    KERNELS.append(native)
    return cast(Callable[P, int], call)


def _address(array: NDArray[Any], dtype: np.dtype[Any]) -> int:
    if array.dtype != dtype or not array.flags.c_contiguous:
        raise TypeError(f"A kernel needs a contiguous array of {dtype}, not {array.dtype} {array.strides}")
    # NumPy's PyArray_DATA, which is part of its stable ABI. `array.ctypes.data` costs more than a small kernel.
    return _POINTER_AT(id(array) + object.__basicsize__).value or 0


@cache
def _target() -> tuple[Any, Any, str]:
    """A code generator for this processor, a loader, and a description of both."""
    import llvmlite
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, cpu, features = (
        llvm.get_process_triple(),
        llvm.get_host_cpu_name(),
        llvm.get_host_cpu_features().flatten(),
    )
    generator, owned = (
        llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=3, jit=True) for _ in range(2)
    )
    loader = llvm.create_mcjit_compiler(llvm.parse_assembly(""), owned)
    return generator, loader, f"{llvmlite.__version__} {triple} {cpu} {features}"


@cache
def _load(function: Callable[..., int], kinds: tuple[np.dtype[Any] | None, ...]) -> int:
    import llvmlite.binding as llvm
    from platformdirs import user_cache_dir

    _, loader, machine = _target()
    sources = b"".join(Path(file).read_bytes() for file in sorted(_files_behind(function, {__file__})))
    name = f"{function.__name__}_{hashlib.sha256(sources + machine.encode()).hexdigest()[:24]}"
    path = Path(os.environ.get("DNORM_CACHE_DIR") or user_cache_dir("dnorm"), name)
    stored = b""
    with suppress(OSError):
        stored = path.read_bytes()
    code = stored[32:]
    if stored[:32] != hashlib.sha256(code).digest():
        code = _compile(function, kinds, name)
        with suppress(OSError):  # with nowhere to keep it, every process compiles its own
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_suffix(f".{uuid.uuid4().hex}")
            draft.write_bytes(hashlib.sha256(code).digest() + code)
            draft.replace(path)
    loader.add_object_file(llvm.ObjectFileRef.from_data(code))
    loader.finalize_object()
    return cast(int, loader.get_function_address(name))


def _files_behind(function: Callable[..., Any], found: set[str]) -> set[str]:
    """The files that a kernel's code may come from: its own, those that it imports from, and so on for helpers."""
    found.add(inspect.getfile(function))
    for part in function.__globals__.values():
        if inspect.ismodule(part) and part.__name__.startswith("dnorm."):
            found.add(inspect.getfile(part))
        elif inspect.isfunction(part) and part in _helpers and inspect.getfile(part) not in found:
            _files_behind(part, found)
    return found


def _compile(function: Callable[..., int], kinds: tuple[np.dtype[Any] | None, ...], name: str) -> bytes:
    import llvmlite.binding as llvm
    import numba

    _define_extremes()
    for part in list(_helpers):
        _define_helper(part)
    types = [numba.int64 if kind is None else numba.types.CPointer(numba.from_dtype(kind)) for kind in kinds]
    compiled = numba.cfunc(numba.int64(*types), error_model="numpy", forceinline=True)(function)
    module = llvm.parse_assembly(compiled.inspect_llvm())
    for symbol in module.functions:
        if symbol.name == compiled.native_name:
            symbol.name = name
        elif not symbol.is_declaration:
            symbol.linkage = "internal"
        elif not symbol.name.startswith("llvm.") and symbol.name != "sqrt":
            raise TypeError(f"The kernel {function.__name__} needs {symbol.name}, which only Numba provides")
    return cast(bytes, _target()[0].emit_object(module))


@cache
def _define_helper(function: Callable[..., Any]) -> None:
    from numba.extending import register_jitable

    register_jitable(fastmath=_helpers[function], error_model="numpy", forceinline=True)(function)


@cache
def _define_extremes() -> None:
    from numba import float64
    from numba.extending import lower_builtin, type_callable

    for function, name in ((lesser, "llvm.minnum"), (greater, "llvm.maxnum")):

        def lower(context: Any, builder: Any, signature: Any, args: Any, name: str = name) -> Any:
            from llvmlite.ir import FunctionType

            double = args[0].type
            intrinsic = builder.module.declare_intrinsic(name, [double], FunctionType(double, [double, double]))
            return builder.call(intrinsic, args, fastmath=("nnan", "nsz"))

        type_callable(function)(lambda _: lambda one, other: float64(float64, float64))
        lower_builtin(function, float64, float64)(lower)
