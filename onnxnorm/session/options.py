"""What a `SessionOptions` holds. It has few getters, so a model of one node is loaded to ask."""

from collections.abc import Collection, Iterable

import numpy as np
import onnxruntime as ort
from onnxruntime.capi import _pybind_state as native

from ..ops.schema import DOMAIN, DOMAIN_VERSION

_LOAD_ERRORS = (
    native.Fail,
    native.InvalidArgument,
    native.InvalidGraph,
    native.InvalidProtobuf,
    RuntimeError,
)


def setting(options: ort.SessionOptions, key: str) -> str:
    try:
        return options.get_session_config_entry(f"session.{key}")
    except RuntimeError:  # how onnxruntime says that it is unset
        return ""


def knows(options: ort.SessionOptions, op_type: str) -> bool:
    """Whether a library in the options has that float32 operator in our domain."""
    try:
        _load(options, op_type, DOMAIN)
    except _LOAD_ERRORS:
        return False
    return True


def supplied(options: ort.SessionOptions, tensors: Collection[str], files: Iterable[str]) -> str | None:
    """One of the tensors, or of the external data files, for which the options bring other contents."""
    copy, value = (
        _load(options, "Identity", "").session_options,
        ort.OrtValue.ortvalue_from_numpy(np.zeros(1)),
    )
    try:  # adding a name fails if it is there already
        for name in tensors:
            copy.add_initializer(name, value)
            copy.add_external_initializers([name], [value])
        for name in files:
            copy.add_external_initializers_from_files_in_memory([name], [b"\0"], [1])
    except RuntimeError:
        return name
    return None


def _load(options: ort.SessionOptions, op_type: str, domain: str) -> native.InferenceSession:
    """A session that is never initialised, so it writes nothing, unless it profiles."""
    profiles, options.enable_profiling = options.enable_profiling, False
    try:
        return native.InferenceSession(options, _model_of(op_type, domain), False, False)
    finally:
        options.enable_profiling = profiles


def _model_of(op_type: str, domain: str) -> bytes:
    """`y = op_type(x)`, by the field numbers of onnx.proto: importing onnx would take half a second."""
    floats = _field(2, _field(1, _field(1, 1)))
    node = _field(1, b"x") + _field(2, b"y") + _field(4, op_type.encode()) + _field(7, domain.encode())
    graph = _field(1, node) + _field(11, _field(1, b"x") + floats) + _field(12, _field(1, b"y") + floats)
    opsets = _field(8, _field(2, 17)) + _field(8, _field(1, DOMAIN.encode()) + _field(2, DOMAIN_VERSION))
    return _field(1, 8) + _field(7, graph) + opsets


def _field(number: int, content: int | bytes) -> bytes:
    """For numbers and lengths below 128."""
    return (
        bytes([8 * number, content])
        if isinstance(content, int)
        else bytes([8 * number + 2, len(content)]) + content
    )
