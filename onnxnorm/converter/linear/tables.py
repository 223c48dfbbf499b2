"""Embedding tables: a tied one is read from its layer's weights, and an exact one is stored in 16 bits."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import onnx_ir as ir

from ...ops.formats import NK
from ...ops.graphs import by_port, our_operator
from ...ops.schema import EMBEDDING
from ..analysis.fact import Fact, attribute, op, read
from ..editor import Editor, Splice, label
from .layer import Linear
from .weights import lossless_format

_SMALLEST = 1 << 12  # elements, below which a Cast would cost more than it saves


def store_tables(editor: Editor, layers: Sequence[Linear]) -> None:
    """`layers` are those that were replaced."""
    tied = {layer.weights.tensors["W"]: layer for layer in layers if _is_a_table(layer)}
    for node in editor.nodes():
        is_lookup = our_operator(node) == EMBEDDING
        if not is_lookup and (op(node) != "Gather" or attribute(node, "axis", 0) != 0):
            continue
        table, indices = (by_port(node)["W"], node.inputs[0]) if is_lookup else node.inputs
        tensor = editor.facts[table].tensor
        if table is None or indices is None or tensor is None:
            continue
        if (layer := tied.get(tensor)) and layer.weights.layout.is_packed == is_lookup:
            _look_up(node, indices, layer, editor)
        elif not is_lookup and tensor.dtype == ir.DataType.FLOAT and tensor.size >= _SMALLEST:
            _narrow(node, table, editor)


def _is_a_table(layer: Linear) -> bool:
    """Whether its columns can be the rows of a table."""
    weights = layer.weights
    return (
        weights.dtype == ir.DataType.FLOAT
        and (weights.layout == NK or weights.layout.is_packed)
        and not weights.is_scaled
    )


def _look_up(node: ir.Node, indices: ir.Value, layer: Linear, editor: Editor) -> None:
    splice, result = Splice(editor, node, label(node)), editor.facts[node.outputs[0]]
    inputs = {"Indices": splice.cast(indices, ir.DataType.INT64), **layer.stored(editor)}
    rows = splice.ours(
        EMBEDDING, inputs, layer.format_attributes, {"Y": Fact(ir.DataType.FLOAT, result.shape)}
    )
    splice.stand_in(node.outputs[0], splice.cast(rows["Y"], result.dtype or ir.DataType.FLOAT))
    splice.finish()


def _narrow(gather: ir.Node, table: ir.Value, editor: Editor) -> None:
    tensor, only_looked_up = (
        editor.facts[table].tensor,
        all(op(reader) == "Gather" and index == 0 for reader, index in table.uses()),
    )
    if tensor is None or not only_looked_up or not (layout := lossless_format(tensor, editor.opset)):
        return
    dtype = ir.DataType.from_numpy(np.dtype(layout.element))
    narrow = ir.LazyTensor(
        partial(_converted, tensor, dtype), dtype, ir.Shape(tensor.shape.numpy()), cache=False
    )
    splice, result = Splice(editor, gather, label(gather)), gather.outputs[0]
    rows = splice.standard(
        "Gather",
        editor.constant((tensor, layout.name), f"{table.name}.{layout.name}", narrow),
        *filter(None, gather.inputs[1:]),
    )
    splice.stand_in(result, splice.standard("Cast", rows, to=int(ir.DataType.FLOAT)))
    editor.prune([result])


def _converted(tensor: ir.TensorProtocol, dtype: ir.DataType) -> ir.Tensor:
    return ir.Tensor(read(tensor).astype(dtype.numpy()), dtype)
