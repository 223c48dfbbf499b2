"""Outlines a model from its bytes, without importing onnx and without touching the weights."""

import mmap
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from .schema import DOMAIN, OPERATORS

Source = str | bytes
"""A model's path, or its content."""
Bytes = bytes | mmap.mmap
Span = tuple[int, int]

# By the field numbers of onnx.proto: the messages that lead to nodes and tensors,
_INSIDE = {
    "model": {7: "graph", 25: "function"},
    "graph": {1: "node", 5: "tensor"},
    "function": {7: "node"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph"},
    "tensor": {13: "entry"},
    "entry": {},
}
# and the strings that are read.
_NODE_DOMAIN, _NODE_TYPE, _FUNCTION_DOMAIN, _FUNCTION_NAME, _TENSOR_NAME, _KEY, _VALUE = 7, 4, 10, 1, 8, 1, 2

_OURS = {(DOMAIN, name) for name in OPERATORS}
_VARINT, _DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}


def is_ort_format(source: Source) -> bool:
    return source[4:8] == b"ORTM" if isinstance(source, bytes) else source.lower().endswith(".ort")


@dataclass
class Outline:
    nodes: int = 0
    """Of our operators."""
    has_bodies: bool = False
    tensors: set[str] = field(default_factory=set)
    locations: set[str] = field(default_factory=set)
    """Of its external data."""


def outline_of(source: Source) -> Outline:
    """That of a missing or broken model is empty."""
    with suppress(OSError, LookupError, ValueError):
        if isinstance(source, bytes):
            return _outline(source)
        if os.path.isfile(source):
            with open(source, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                return _outline(content)
    return Outline()


def size_on_disk(path: Path) -> int:
    """Of a model with its external data, as far as they exist."""
    parts = (path, *(path.parent / location for location in outline_of(str(path)).locations))
    return sum(os.path.getsize(part) for part in parts if os.path.isfile(part))


def _outline(content: Bytes) -> Outline:
    def text(number: int) -> str:
        return content[slice(*spans.get(number, (0, 0)))].decode(errors="replace")

    outline, pending = Outline(), [("model", (0, len(content)))]
    while pending:
        kind, message = pending.pop()
        inside, spans = _INSIDE[kind], dict(fields := list(_fields(content, message)))
        if kind == "function" and (text(_FUNCTION_DOMAIN), text(_FUNCTION_NAME)) in _OURS:
            outline.has_bodies = True
            continue
        if kind == "node":
            outline.nodes += _NODE_DOMAIN in spans and (text(_NODE_DOMAIN), text(_NODE_TYPE)) in _OURS
        elif kind == "tensor":
            outline.tensors.add(text(_TENSOR_NAME))
        elif kind == "entry" and text(_KEY) == "location":
            outline.locations.add(text(_VALUE))
        pending += [(inside[number], span) for number, span in fields if number in inside]
    return outline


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
    if (value := content[position]) < 0x80:
        return value, position + 1
    value = 0
    for index in range(10):
        byte = content[position + index]
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, position + index + 1
    raise ValueError("not protobuf")
