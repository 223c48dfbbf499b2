"""Registers operators where onnxruntime-extensions is absent, or takes none.

onnxruntime accepts them only from a library file. Each of those in `relays/` has two functions, from
`tools/build_relays.py`: one stores an address, and `RegisterCustomOps` jumps to it.
"""

import ctypes
import sys
from collections.abc import Sequence
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_size_t, c_uint32, c_void_p
from functools import cache
from pathlib import Path

from ..jit import entry_of
from ..jit.targets import host_architecture
from ..ops.schema import DOMAIN
from ..support.errors import OnnxNormError
from .ort_api import API_VERSION, Slot

FOLDER = Path(__file__).with_name("relays")
SETTER = "OnnxNormRelayTo"

_GetApi = CFUNCTYPE(c_void_p, c_uint32)
_CreateDomain = CFUNCTYPE(c_void_p, c_char_p, POINTER(c_void_p))
_OfTwo = CFUNCTYPE(c_void_p, c_void_p, c_void_p)
_Table = c_size_t * 1024  # more than any OrtApi has
_Base = c_size_t * 2  # GetApi and GetVersionString

_kept: list[object] = []


def relay_for(operators: Sequence[int], extensions: str | None) -> str:
    """The path of a library that registers the operators, and those of the `extensions` library."""
    path = FOLDER / f"{host_architecture()}-{sys.platform}.relay"
    if not path.exists():
        raise OnnxNormError(f"on {sys.platform} onnxnorm needs the package onnxruntime-extensions")

    @cache
    def watched(base: int) -> ctypes.Array[c_size_t]:
        return _watched(_Base.from_address(base), operators)

    def register(options: int, base: int) -> int | None:
        if extensions:
            return _OfTwo(("RegisterCustomOps", ctypes.CDLL(extensions)))(options, watched(base))
        api, domain = _api(watched(base)), c_void_p()
        status = _CreateDomain(api[Slot.CreateCustomOpDomain])(DOMAIN.encode(), ctypes.byref(domain))
        return status or _OfTwo(api[Slot.AddCustomOpDomain])(options, domain)

    getattr(ctypes.CDLL(str(path)), SETTER)(c_void_p(_address(_OfTwo(register))))
    return str(path)


def _watched(base: ctypes.Array[c_size_t], operators: Sequence[int]) -> ctypes.Array[c_size_t]:
    """onnxruntime takes one object for a domain, so ours must join whichever is created under that name."""
    api = _api(base)

    def create_domain(name: bytes, domain: "ctypes._Pointer[c_void_p]") -> int | None:
        status = _CreateDomain(api[Slot.CreateCustomOpDomain])(name, domain)
        for operator in operators if name == DOMAIN.encode() else ():
            status = status or _OfTwo(api[Slot.CustomOpDomain_Add])(domain[0], operator)
        return status

    table = _Table.from_buffer_copy(api)
    table[Slot.CreateCustomOpDomain] = _address(_CreateDomain(create_domain))
    return _Base(_address(_GetApi(lambda version: ctypes.addressof(table))), base[1])


def _api(base: ctypes.Array[c_size_t]) -> ctypes.Array[c_size_t]:
    return _Table.from_address(_GetApi(base[0])(API_VERSION))


def _address(callback: "ctypes._CFunctionType") -> int:
    """Valid for good."""
    _kept.append(callback)
    return entry_of(callback)
