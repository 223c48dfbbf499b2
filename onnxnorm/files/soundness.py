"""What onnxruntime demands of a graph's structure, checked before anything relies on it."""

import math
from collections.abc import Set
from itertools import chain

import onnx

_PROTO = onnx.AttributeProto


class Unsound(Exception):
    """The message completes "... is not a valid ONNX model:"."""


def check_graph(graph: onnx.GraphProto, outer: Set[str] = frozenset({""})) -> None:
    """Raises NotImplementedError, with its name, for what is valid but would be lost."""
    if graph.sparse_initializer:
        raise NotImplementedError("sparse initializers")
    given = {value.name for value in (*graph.input, *graph.initializer)}
    for name in (name for node in graph.node for name in node.output if name):
        if name in given:
            raise Unsound(f"two of its values are named {name!r}")
        given.add(name)
    known = outer | given
    for name in chain((value.name for value in graph.output), *(node.input for node in graph.node)):
        if name not in known:
            raise Unsound(f"it reads the value {name!r}, which nothing defines")
    for tensor in graph.initializer:
        _check_tensor(tensor)
    for node in graph.node:
        if not node.output:
            raise Unsound(f"a {node.op_type} node has no output")
        for attribute in node.attribute:
            if attribute.type in (_PROTO.SPARSE_TENSOR, _PROTO.SPARSE_TENSORS):
                raise NotImplementedError("sparse constants")
            if attribute.HasField("t"):
                _check_tensor(attribute.t)
            for inner in (attribute.g,) if attribute.HasField("g") else attribute.graphs:
                check_graph(inner, known)


def _check_tensor(tensor: onnx.TensorProto) -> None:
    if not tensor.data_type or tensor.data_type not in onnx.TensorProto.DataType.values():
        raise Unsound(f"the tensor {tensor.name!r} has the unknown element type {tensor.data_type}")
    if min(tensor.dims, default=0) < 0 or math.prod(tensor.dims) >= 2**63:
        raise Unsound(f"the tensor {tensor.name!r} has the shape {list(tensor.dims)}")
