"""Tells a converted model from its bytes, without importing onnx and without touching the weights."""

import mmap
import os
from collections.abc import Callable, Iterator
from contextlib import suppress

from ..ops.schema import DOMAIN, OPERATORS

Source = str | bytes
"""A model's path, or its content."""
Bytes = bytes | mmap.mmap
Span = tuple[int, int]

# Field numbers in onnx.proto.
_MODEL_GRAPH, _MODEL_FUNCTION, _GRAPH_NODE = 7, 25, 1
_FUNCTION_IDENTITY, _NODE_IDENTITY = (10, 1), (7, 4)  # domain and name

_OURS = {(DOMAIN.encode(), name.encode()) for name in OPERATORS}
_VARINT, _DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}


def is_ort_format(source: Source) -> bool:
    return source[4:8] == b"ORTM" if isinstance(source, bytes) else source.lower().endswith(".ort")


def is_converted(source: Source) -> bool:
    """Whether a model defines or calls one of our operators. A broken one does not."""
    return defines_ours(source) or _holds(source, _calls_ours)


def defines_ours(source: Source) -> bool:
    return _holds(source, _defines_ours)


def _holds(source: Source, test: Callable[[Bytes], bool]) -> bool:
    with suppress(OSError, LookupError, ValueError):
        if isinstance(source, bytes):
            return test(source)
        if os.path.isfile(source):
            with open(source, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                return test(content)
    return False


def _defines_ours(content: Bytes) -> bool:
    functions = _messages(content, (0, len(content)), _MODEL_FUNCTION)
    return any(_identity(content, function, _FUNCTION_IDENTITY) in _OURS for function in functions)


def _calls_ours(content: Bytes) -> bool:
    graphs = _messages(content, (0, len(content)), _MODEL_GRAPH)
    nodes = (node for graph in graphs for node in _messages(content, graph, _GRAPH_NODE))
    return any(_identity(content, node, _NODE_IDENTITY) in _OURS for node in nodes)


def _identity(content: Bytes, message: Span, numbers: tuple[int, int]) -> tuple[bytes, ...]:
    spans = dict(_fields(content, message))
    return tuple(content[slice(*spans.get(number, (0, 0)))] for number in numbers)


def _messages(content: Bytes, message: Span, wanted: int) -> Iterator[Span]:
    return (span for number, span in _fields(content, message) if number == wanted)


def _fields(content: Bytes, message: Span) -> Iterator[tuple[int, Span]]:
    """The number and extent of each string or message in a protobuf message."""
    position, end = message
    while position < end:
        key, position = _varint(content, position)
        number, wire_type = divmod(key, 8)
        if number == 0:
            raise ValueError("not protobuf")
        if wire_type in (_VARINT, _DELIMITED):
            value, position = _varint(content, position)
            if wire_type == _DELIMITED:
                yield number, (position, position + value)
                position += value
        else:
            position += _FIXED_SIZES[wire_type]


def _varint(content: Bytes, position: int) -> tuple[int, int]:
    value = 0
    for index in range(10):
        byte = content[position + index]
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise ValueError("not protobuf")
