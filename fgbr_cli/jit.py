"""Kernels: functions of loops over arrays, which numba compiles on first use and caches on disk.

A kernel runs without the interpreter lock and does not check its indices. It may call any function
of this package that numba can compile, by the function's own name; such functions stay ordinary
Python for other callers. Each new combination of argument types is compiled again.
"""

import dataclasses
import inspect
import logging
import threading
import zlib
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Settings = TypeVar("_Settings")

_OPTIONS: dict[str, Any] = {"error_model": "numpy"}  # a division by zero does not raise
# Fused and reordered arithmetic lets loops vectorize. Callees inherit both options.
_PIXEL_OPTIONS = {"fastmath": {"contract", "reassoc", "nsz", "nnan", "arcp"}, "forceinline": True}
_lock = threading.Lock()
_log = logging.getLogger(__name__)


def compile_kernel(function: _Function) -> _Function:
    """Decorate a kernel. Nothing is imported before its first call, since numba is slow to load."""
    return _wrap_kernel(function, _OPTIONS)


def compile_pixel_kernel(function: _Function) -> _Function:
    """Decorate a kernel whose floats are never NaN, and whose rounding may depend on the CPU."""
    return _wrap_kernel(function, _OPTIONS | _PIXEL_OPTIONS)


def load_compiler() -> None:
    """Take the time that the first kernel would, which is most of a second."""
    _run_empty_kernel()


def _wrap_kernel(function: _Function, options: dict[str, Any]) -> _Function:
    dispatcher = None

    @wraps(function)
    def run_kernel(*arguments: Any) -> Any:
        nonlocal dispatcher
        if dispatcher is None:
            with _lock:
                dispatcher = dispatcher or _create_dispatcher(function, options)
        return dispatcher(*arguments)

    return cast(_Function, run_kernel)


@cache
def convert_to_record(settings: _Settings) -> _Settings:
    """Return a frozen dataclass of numbers as a record of floats, which a kernel can take."""
    values: Any = settings
    return np.rec.array([dataclasses.astuple(values)], _create_dtype(values))[0]


def _create_dtype(settings: Any) -> np.dtype:
    return np.dtype(
        [
            (
                name,
                _create_dtype(value) if dataclasses.is_dataclass(value) else float,
                np.shape(value),
            )
            for name, value in vars(settings).items()
        ]
    )


def _create_dispatcher(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    import numba

    _report_compilation()
    # The cache's file names come from this name. By itself, numba watches only the kernel's file.
    function.__qualname__ += f"_{_register_dependencies(function):08x}"
    try:
        return numba.njit(function, cache=True, nogil=True, **options)
    except RuntimeError:  # no cache directory is writable, so each process compiles
        return numba.njit(function, nogil=True, **options)


@cache
def _report_compilation() -> None:
    """Log the first compilation of this process, if there will be one."""
    from numba.core import event

    class CompilationListener(event.Listener):
        is_reported = False

        def on_start(self, _: event.Event) -> None:
            if not self.is_reported:
                self.is_reported = True
                _log.info("Compiling for this machine, which takes up to a minute, once.")

        def on_end(self, _: event.Event) -> None:
            pass

    event.register("numba:compile", CompilationListener())


def _register_dependencies(function: Callable[..., Any]) -> int:
    """Register the functions that `function` calls, and return a checksum of all that it uses."""
    code, namespace = function.__code__, function.__globals__
    parts = [
        _register_callee(value) if inspect.isfunction(value := namespace[name]) else value
        for name in code.co_names
        if name in namespace
    ]
    return zlib.crc32(repr(parts).encode(), _compute_file_checksum(code.co_filename))


@cache
def _register_callee(callee: Callable[..., Any]) -> int:
    from numba.extending import overload

    function = inspect.unwrap(callee)
    overload(callee, cast(Any, _OPTIONS), strict=False)(lambda *arguments: function)
    return _register_dependencies(function)


@cache
def _compute_file_checksum(path: str) -> int:
    return zlib.crc32(Path(path).read_bytes())


@compile_kernel
def _run_empty_kernel() -> None:
    pass
