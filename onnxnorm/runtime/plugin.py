"""Hands the operators to onnxruntime-extensions, and that library to sessions."""

import ctypes
import traceback
import warnings
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from weakref import WeakSet

import onnxruntime

from ..jit import Pointer, Program, call
from ..jit.targets import host_targets
from .compiled import address_of, compiling, target, use_target
from .custom_op import OPERATORS_SYMBOL, define_custom_ops
from .signatures import SIGNATURES

__all__ = ["describe", "register", "use_target"]

_registered: WeakSet[onnxruntime.SessionOptions] = WeakSet()


def register(session_options: onnxruntime.SessionOptions) -> None:
    """Gives sessions made with these options onnxnorm's operators, and all those of onnxruntime-extensions.

    It takes the place of `register_custom_ops_library(get_library_path())`, and may be called again.
    """
    with compiling:
        if session_options not in _registered:
            _install()
            session_options.register_custom_ops_library(_extensions_library())
            _registered.add(session_options)


def describe() -> dict[str, str]:
    obstacle = _install()
    return {
        "CPU target": target().name if host_targets() else "none",
        "native kernels": f"not active: {obstacle}" if obstacle else "active",
    }


@cache
def _extensions_library() -> str:
    """Found without importing the package, which would import torch and transformers if they are there."""
    package = find_spec("onnxruntime_extensions")
    library = package and PathFinder.find_spec("_extensions_pydll", package.submodule_search_locations)
    if not library or not library.origin:
        raise ModuleNotFoundError("onnxnorm needs the package onnxruntime-extensions")
    return library.origin


@cache
def _install() -> str | None:
    """Adds the operators, once for the process, or says what stands in the way."""
    add = getattr(ctypes.CDLL(_extensions_library()), "AddExternalCustomOp", None)
    if add is None or not host_targets():
        obstacle = (
            "this CPU has no target" if add else "onnxruntime-extensions takes no operators on this platform"
        )
        warnings.warn(f"{obstacle}: converted models run on standard operators, at stock speed", stacklevel=3)
        return obstacle
    with Program(target()) as program:
        resolver = Pointer.at(ctypes.cast(_resolve, ctypes.c_void_p).value).address
        define_custom_ops(lambda position, choice: call(resolver, "address", position, choice))
    operators = ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_void_p))(*program.load(OPERATORS_SYMBOL))()
    for operator in operators[: len(SIGNATURES)]:
        add(ctypes.c_void_p(operator))
    return None


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
def _resolve(position: int, choice: int) -> int | None:
    """Called as a session is created, never while it runs."""
    try:
        return address_of(SIGNATURES[position], choice)
    except BaseException:  # it cannot pass through onnxruntime, which reports the null instead
        traceback.print_exc()
        return None
