"""Embedding tables: a tied one is read from its layer's weights, and an exact one is stored in 16 bits."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np
import onnx_ir as ir

from ...ops.formats import INT8, NK
from ...ops.graphs import by_port, our_operator
from ...ops.schema import EMBEDDING
from ..analysis.fact import Fact, attribute, op, read
from ..editor import Editor, Splice, label
from .layer import Linear
from .weights import Weights, lossless_format

_COMPARED = 256  # rows at a time
_SMALLEST = 1 << 12  # elements, below which a Cast would cost more than it saves


def store_tables(editor: Editor, layers: Sequence[Linear]) -> None:
    """`layers` are those that were replaced."""
    by_shape: dict[tuple[int, ...], list[Linear]] = defaultdict(list)
    for layer in layers:
        is_plain = not layer.weights.is_scaled and not layer.members and layer.layout != INT8
        if layer.weights.dtype == ir.DataType.FLOAT and is_plain:
            by_shape[layer.weights.shape[::-1]].append(layer)
    for node in editor.nodes():
        is_lookup = our_operator(node) == EMBEDDING
        if not is_lookup and (op(node) != "Gather" or attribute(node, "axis", 0) != 0):
            continue
        table, indices = (by_port(node)["W"], node.inputs[0]) if is_lookup else node.inputs
        tensor = editor.facts[table].tensor
        if table is None or indices is None or tensor is None:
            continue
        shape = tuple(attribute(node, "weights_shape")[::-1] if is_lookup else tensor.shape.numpy())
        if tied := next((each for each in by_shape[shape] if _holds(each.weights, tensor, is_lookup)), None):
            _look_up(node, indices, tied, editor)
        elif not is_lookup and tensor.dtype == ir.DataType.FLOAT and tensor.size >= _SMALLEST:
            _narrow(node, table, editor)


def _holds(weights: Weights, table: ir.TensorProtocol, is_packed: bool) -> bool:
    """Whether its columns are the table's rows. Some exporters store a transposed copy of a tied table."""
    if is_packed or weights.layout.is_packed:
        return is_packed and weights.tensors["W"] is table
    if weights.layout == NK and weights.tensors["W"] is table:
        return True
    if table.dtype != weights.tensors["W"].dtype:
        return False
    rows, columns = read(table), weights.layout.unpack({"W": read(weights.tensors["W"])}, *weights.shape).T
    blocks = (slice(start, start + _COMPARED) for start in range(0, len(rows), _COMPARED))
    return all(np.array_equal(rows[block], columns[block]) for block in blocks)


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
    if tensor is None or not only_looked_up or not (layout := lossless_format([tensor], editor.opset)):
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
