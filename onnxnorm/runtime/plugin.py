"""Hands the operators to onnxruntime-extensions, or else to a relay, and that library to sessions."""

import ctypes
import sys
import traceback
from functools import cache, partial
from importlib.machinery import PathFinder
from importlib.util import find_spec
from weakref import WeakSet

import onnxruntime

from ..jit import ADDRESS, Program, call, entry_of, external, load
from ..jit.targets import host_targets
from ..ops.schema import OPERATORS
from ..support.errors import OnnxNormError
from ..support.forking import no_fork
from .code_cache import object_code
from .compiled import address_of, target
from .custom_op import OPERATORS_SYMBOL, define_custom_ops
from .relay import relay_for
from .signatures import FORMS, SIGNATURES

_ENTRY_POINT = "AddExternalCustomOp"
_registered: WeakSet[onnxruntime.SessionOptions] = WeakSet()


def register(session_options: onnxruntime.SessionOptions) -> None:
    """Gives sessions made with these options onnxnorm's operators, and any of onnxruntime-extensions.

    It takes the place of `register_custom_ops_library(get_library_path())`, and may be called again.
    """
    if clashes := name_clashes():
        raise OnnxNormError(f"an @onnx_op is named {clashes[0]}, like one of onnxnorm's operators: rename it")
    add_library(session_options)


def add_library(session_options: onnxruntime.SessionOptions) -> None:
    """`register`, but an `@onnx_op` takes the place of an operator of ours with its name."""
    with no_fork:
        if not is_registered(session_options):
            session_options.register_custom_ops_library(_library())
            _registered.add(session_options)


def is_registered(session_options: onnxruntime.SessionOptions) -> bool:
    return session_options in _registered


def name_clashes() -> list[str]:
    declared = getattr(sys.modules.get("onnxruntime_extensions._ocos"), "Opdef", None)
    return sorted({each.op_type for each in declared._odlist.values()} & OPERATORS.keys()) if declared else []


def describe() -> dict[str, str]:
    with no_fork:
        way = "onnxruntime-extensions" if _library() == _extensions_library() else "onnxnorm's own library"
    return {"CPU target": target().name, "native kernels": "active", "registered by": way}


@cache
def _extensions_library() -> str | None:
    """Found without importing the package, which would import torch and transformers if they are there."""
    package = find_spec("onnxruntime_extensions")
    library = package and PathFinder.find_spec("_extensions_pydll", package.submodule_search_locations)
    return library.origin if library else None


@cache
def _library() -> str:
    """The path of one that registers our operators."""
    operators, extensions = _operators(), _extensions_library()
    if not extensions or not (add := getattr(ctypes.CDLL(extensions), _ENTRY_POINT, None)):
        return relay_for(operators, extensions)
    for operator in operators:
        add(ctypes.c_void_p(operator))
    return extensions


def _operators() -> list[int]:
    code = object_code(f"plugin_{target().architecture}", _glue)
    address = load(code, OPERATORS_SYMBOL, **{name: entry_of(it) for name, it in _CALLBACKS.items()})
    return ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_void_p))(address)()[: len(SIGNATURES)]


def _glue() -> Program:
    with Program(host_targets()[-1]) as program:
        define_custom_ops(*(partial(call, external(name), ADDRESS) for name in _CALLBACKS))
    return program


_ASIDE = {name: ctypes.create_string_buffer(f"OnnxNorm{name}".encode()) for name in OPERATORS}


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
def _rename(address: int) -> int:
    """onnxruntime-extensions loops for ever on an added operator that is named like an `@onnx_op`."""
    name = ctypes.string_at(address).decode()
    return ctypes.addressof(_ASIDE[name]) if name in name_clashes() else address


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_int64)
def _resolve(position: int) -> int | None:
    """Called as a session is created, never while it runs."""
    try:
        return address_of(*FORMS[position])
    except BaseException:  # it cannot pass through onnxruntime, which reports the null instead
        traceback.print_exc()
        return None


_CALLBACKS = {"onnxnorm_resolve": _resolve, "onnxnorm_rename": _rename}
