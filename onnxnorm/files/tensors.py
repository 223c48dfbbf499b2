"""A model's tensors, wherever it keeps them."""

from collections.abc import Callable
from pathlib import Path

import onnx_ir as ir

PROTOBUF_LIMIT = 2**31 - 1
_ROOM_FOR_THE_GRAPH = 2**27


def data_files(model: ir.Model) -> set[Path]:
    """The external data files that the model was loaded with."""
    return model.meta.setdefault("onnxnorm.data_files", set())


def fits_one_file(model: ir.Model) -> bool:
    size = 0

    def count(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        nonlocal size
        size += 0 if tensor.dtype == ir.DataType.STRING else tensor.nbytes
        return tensor

    replace_tensors(model.graph, count)
    return size <= PROTOBUF_LIMIT - _ROOM_FOR_THE_GRAPH


def replace_tensors(root: ir.Graph, replace: Callable[[ir.TensorProtocol], ir.TensorProtocol]) -> None:
    """Maps the initializers and the tensors in attributes, in a fixed order and in subgraphs too."""
    for graph in (root, *root.subgraphs()):
        for value in graph.initializers.values():
            if value.const_value is not None:
                value.const_value = replace(value.const_value)
        for node in graph:
            for attribute in [each for each in node.attributes.values() if not each.is_ref()]:
                if attribute.type == ir.AttributeType.TENSOR:
                    held = replace(attribute.value)
                elif attribute.type == ir.AttributeType.TENSORS:
                    held = tuple(map(replace, attribute.value))  # type: ignore[assignment]
                else:
                    continue
                node.attributes.add(
                    ir.Attr(attribute.name, attribute.type, held, doc_string=attribute.doc_string)
                )


def stored_at(tensor: ir.TensorProtocol, location: str, offset: int) -> ir.ExternalTensor:
    """The same tensor as a reference into a file."""
    return ir.ExternalTensor(
        location,
        offset,
        tensor.nbytes,
        tensor.dtype,
        shape=ir.Shape(tensor.shape.numpy()),
        name=tensor.name or "",
        doc_string=tensor.doc_string,
        metadata_props=dict(tensor.metadata_props),
    )
