"""Hands the operators to onnxruntime-extensions, and that library to sessions."""

import ctypes
import traceback
import warnings
from functools import cache, partial
from importlib.machinery import PathFinder
from importlib.util import find_spec
from typing import Any
from weakref import WeakSet

import onnxruntime

from ..jit import Program, call, external, load
from ..jit.targets import host_targets
from .code_cache import object_code
from .compiled import address_of, compiling, target
from .custom_op import OPERATORS_SYMBOL, define_custom_ops
from .signatures import SIGNATURES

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
    code = object_code(f"plugin_{host_targets()[-1].name}", _glue)
    resolver: Any = ctypes.cast(_resolve, ctypes.c_void_p).value
    address = load(code, OPERATORS_SYMBOL, resolve=resolver)
    operators = ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_void_p))(address)()
    for operator in operators[: len(SIGNATURES)]:
        add(ctypes.c_void_p(operator))
    return None


def _glue() -> Program:
    with Program(host_targets()[-1]) as program:
        define_custom_ops(partial(call, external("resolve"), "address"))
    return program


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
def _resolve(position: int, choice: int) -> int | None:
    """Called as a session is created, never while it runs."""
    try:
        return address_of(SIGNATURES[position], choice)
    except BaseException:  # it cannot pass through onnxruntime, which reports the null instead
        traceback.print_exc()
        return None
