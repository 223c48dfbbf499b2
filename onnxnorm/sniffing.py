"""Tells a converted model from its bytes, without importing onnx and without touching the weights."""

import mmap
import os
from collections.abc import Iterator
from contextlib import suppress

from .ops.schema import DOMAIN, OPERATORS

Bytes = bytes | mmap.mmap
Span = tuple[int, int]

# Field numbers in onnx.proto.
_MODEL_GRAPH, _MODEL_FUNCTION, _GRAPH_NODE = 7, 25, 1
_FUNCTION_IDENTITY, _NODE_IDENTITY = (10, 1), (7, 4)  # domain and name

_OURS = {(DOMAIN.encode(), name.encode()) for name in OPERATORS}
_VARINT, _DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}


def is_converted(source: str | bytes) -> bool:
    """Whether a model, by path or content, defines or calls one of our operators. A broken one does not."""
    with suppress(OSError, LookupError, ValueError):
        if isinstance(source, bytes):
            return _has_ours(source)
        if os.path.isfile(source):
            with open(source, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                return _has_ours(content)
    return False


def _has_ours(content: Bytes) -> bool:
    def is_ours(message: Span, identity: tuple[int, int]) -> bool:
        spans = dict(_fields(content, message))
        return tuple(content[slice(*spans.get(number, (0, 0)))] for number in identity) in _OURS

    model = list(_fields(content, (0, len(content))))
    functions = (span for number, span in model if number == _MODEL_FUNCTION)
    graphs = (span for number, span in model if number == _MODEL_GRAPH)
    nodes = (span for graph in graphs for number, span in _fields(content, graph) if number == _GRAPH_NODE)
    return any(is_ours(function, _FUNCTION_IDENTITY) for function in functions) or any(
        is_ours(node, _NODE_IDENTITY) for node in nodes
    )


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
