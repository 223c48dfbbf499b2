"""Calls an operator on NumPy arrays, without onnxruntime."""

import ctypes
import math
import struct
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from ..jit import Target, entry_of
from ..jit.memory import CACHE_LINE
from ..ops.schema import MAX_RANK, Attribute, Operator, Setting
from ..runtime import attributes
from ..runtime.abi import ABSENT, MAX_INPUTS, Call, Encoded
from ..runtime.compiled import address_of, target
from ..runtime.signatures import Signature
from ..support.errors import OnnxNormError
from .threads import pool_for

_HEAD = struct.Struct("PPPPP" + "PqP" * MAX_INPUTS)  # abi.Call up to its last input
_WORTH_ALIGNING = 256 << 10
_NO_INPUT = (0, ABSENT, 0)
# After the header of every object, an ndarray has just what an abi.TensorRef holds: NumPy's C API fixes that.
_ARRAY = struct.Struct(f"{object.__basicsize__}xPiP")
_object_at = (ctypes.c_char * _ARRAY.size).from_address


class _Prepared(NamedTuple):
    """All of a call that does not depend on the arrays."""

    code: Callable[[int], int]
    settings: ctypes.Array[Encoded]
    dtypes: list[np.dtype | None]  # of the outputs, where they are wanted


def run(
    signature: Signature,
    inputs: Sequence[np.ndarray | None],
    unwanted: tuple[str, ...] = (),
    work: int = 0,
    **given: Setting,
) -> list[np.ndarray]:
    """The inputs are contiguous and of their ports' types. The GIL is released while the kernel runs.

    `work` is as `pool_for` counts it, and by default the size of the first input.
    """
    code, settings, dtypes = _prepare(signature, target(), unwanted, **given)
    call, outputs = Call(), list[Any](dtypes)
    pool = pool_for(work or getattr(inputs[0], "size", 0))
    words = [ctypes.addressof(settings), _OUTPUT, id(outputs), *pool]
    for port, array in zip(signature.operator.inputs, inputs, strict=False):
        if array is None and not port.optional:
            raise OnnxNormError(f"{signature.operator.name}: {port.name} is None, expected an array")
        words += _NO_INPUT if array is None else _ARRAY.unpack(_object_at(id(array)))
    _HEAD.pack_into(call, 0, *words, *_NO_INPUT * (MAX_INPUTS - len(inputs)))
    if code(ctypes.addressof(call)):
        raise OnnxNormError(call.message.decode())
    results = [output for output in outputs if output is not None]
    for result in results:
        if not isinstance(result, np.ndarray):  # a dtype, if Ctrl-C arrived just as `_output` was entered
            raise result if isinstance(result, BaseException) else KeyboardInterrupt
    return results


@ctypes.CFUNCTYPE(
    None, ctypes.py_object, ctypes.c_int64, ctypes.POINTER(ctypes.c_int64), ctypes.c_int64, ctypes.c_void_p
)
def _output(outputs: list[Any], index: int, dims: Any, rank: int, data: int) -> None:
    """Replaces a dtype in `outputs` with the array, or with the error: none can cross native code."""
    try:
        if outputs[index] is not None:
            array = outputs[index] = _empty(dims[:rank], outputs[index])
            if array.size:
                ctypes.c_void_p.from_address(data).value = _ARRAY.unpack(_object_at(id(array)))[0]
    except BaseException as error:
        outputs[index] = error


_OUTPUT = entry_of(_output)


def _empty(shape: list[int], dtype: np.dtype) -> np.ndarray:
    """A large array starts on a cache line, so that no vector stored to it straddles two."""
    size = math.prod(shape) * dtype.itemsize
    if size < _WORTH_ALIGNING:
        return np.empty(shape, dtype)
    room = np.empty(size + CACHE_LINE, np.uint8)
    return np.ndarray(shape, dtype, room, -room.ctypes.data % CACHE_LINE)


@lru_cache(maxsize=1024, typed=True)
def _prepare(signature: Signature, _: Target, unwanted: tuple[str, ...], **given: Setting) -> _Prepared:
    settings, form = settings_of(signature, given), signature.form_for(given)
    ports = zip(signature.operator.outputs, signature.output_dtypes, strict=True)
    return _Prepared(
        ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p)(address_of(signature, form)),
        settings,
        [None if port.name in unwanted else np.dtype(dtype.name) for port, dtype in ports],
    )


def settings_of(signature: Signature, given: Mapping[str, Setting]) -> ctypes.Array[Encoded]:
    operator = signature.operator
    settings = [_setting(operator, attribute, given.get(attribute.name)) for attribute in operator.attributes]
    return (Encoded * len(settings))(*settings)


def _setting(operator: Operator, attribute: Attribute, value: Any) -> Encoded:
    value = attribute.default if value is None else value
    if value is None:
        return Encoded(ABSENT)
    values = value if attribute.kind is tuple and isinstance(value, tuple) else (value,)
    if len(values) > MAX_RANK or not all(_fits(attribute, each) for each in values):
        raise OnnxNormError(
            f"{operator.name}: {attribute.name} is {value!r}, expected {attributes.expected(attribute)}"
        )
    return Encoded(len(values), tuple(attributes.encode(attribute, each) for each in values))


def _fits(attribute: Attribute, value: Any) -> bool:
    if attribute.kind is str:
        return value in attribute.choices
    if attribute.kind is float:
        return isinstance(value, Real)
    return isinstance(value, Integral | np.bool_) and abs(int(value)) < 2**63
