"""The nodes that a linear layer starts from. A reader returns None for one that is plainly something else."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from ...ops.formats import FORMATS, KN, NK, PORTS
from ...ops.graphs import by_port
from ...ops.schema import DOMAIN, XW_PLUS_B
from ..analysis.fact import attribute, holds, permutation
from ..analysis.rounding import representable
from ..analysis.sizes import alike, is_static
from ..editor import Editor
from ..piece import Refused, check_input, check_not_quantised, operand_of
from .absorb import shifted
from .layer import Linear
from .weights import Weights


def _product(node: ir.Node, editor: Editor) -> Linear | None:
    """A MatMul, or the part of a Gemm or FusedMatMul that is like one."""
    x, w = [*node.inputs, None, None][:2]
    weights = None if w is None else _weights(w, editor, transposed=bool(attribute(node, "transB")))
    if weights is None or x is None:
        return None
    check_input(x, editor)
    check_not_quantised(x, node.outputs[0], editor)
    fact, transposes_x = editor.facts[x], bool(attribute(node, "transA"))
    shape: Any = fact.sizes
    if (
        (transposes_x and len(fact.shape or ()) != 2)
        or attribute(node, "transBatchA")
        or attribute(node, "transBatchB")
    ):
        raise Refused("it transposes a batch")
    depth = shape[0 if transposes_x else -1]
    if fact.dtype != weights.dtype or (is_static((depth,)) and depth != weights.shape[0]):
        raise Refused("its weights do not fit its input")
    if editor.facts[node.outputs[0]].dtype is None:
        raise Refused("its output's type is not known")
    if fact.tensor is not None:
        raise Refused("both operands are constant, so onnxruntime computes it once, in advance")
    weights = weights.scaled(np.array(attribute(node, "alpha", 1.0)))
    if weights is None:
        raise Refused("alpha cannot be folded into the weights without loss")
    return Linear(anchor=node, x=x, output=node.outputs[0], weights=weights, transposes_x=transposes_x)


def _weights(w: ir.Value, editor: Editor, *, transposed: bool) -> Weights | None:
    dtype = editor.facts[w].dtype
    for source in editor.upstream(w, ("Cast", "Identity", "Transpose")):
        node, fact = editor.producer(w, ("Transpose",)), editor.facts[source]
        if len(fact.shape or ()) != 2 or not holds(editor.facts[w].dtype, fact.dtype):
            break
        transposed ^= node is not None and permutation(node, 2) == (1, 0)
        w = source
    tensor: Any = editor.facts[w].tensor
    if tensor is None or dtype is None:
        _explain_if_stored(w, editor)
        return None
    if len(tensor.shape) != 2:
        raise Refused(f"its weights have rank {len(tensor.shape)}")
    depth, columns = tensor.shape.numpy()[:: -1 if transposed else 1]
    if depth == 0 or columns <= 1:
        raise Refused(f"its weights have the shape {[depth, columns]}, which packing would only pad")
    return Weights(w.name or "", {"W": tensor}, dtype, NK if transposed else KN, (depth, columns))


def _explain_if_stored(w: ir.Value, editor: Editor) -> None:
    """Refuses, with the reason, weights that the model stores but that are no plain constant."""
    if w.is_initializer():
        raise Refused("its weights are an input that callers may override")
    for op_type, how in (("DequantizeLinear", "quantised"), ("Cast", "stored in another type")):
        if (node := editor.producer(w, (op_type,))) and editor.facts[node.inputs[0]].tensor is not None:
            raise Refused(f"its weights are {how}")


def _gemm(node: ir.Node, editor: Editor) -> Linear | None:
    linear, beta = _product(node, editor), attribute(node, "beta", 1.0)
    c = node.inputs[2] if len(node.inputs) > 2 else None
    if linear is None or c is None or beta == 0:
        return linear
    operand, fact = operand_of(c, editor), editor.facts[c]
    if beta != 1:
        if isinstance(operand, ir.Value) or not representable(operand * beta, linear.weights.dtype):
            raise Refused("beta cannot be folded into C")
        operand = operand * beta
    if with_bias := shifted(linear, operand, fact.shape, editor):
        return with_bias
    if beta == 1 and alike(fact.shape, editor.facts[linear.output].shape):
        return replace(linear, residual=c)
    raise Refused("C is neither one number per column nor of the output's shape")


def _converted(node: ir.Node, editor: Editor) -> Linear | None:
    """One of ours, which may yet take fewer bits."""
    given, inputs = (
        XW_PLUS_B.with_defaults({name: attr.value for name, attr in node.attributes.items()}),
        by_port(node),
    )
    layout, shape = (
        FORMATS.get(attribute(node, "weights_format", 0), KN),
        tuple(attribute(node, "weights_shape", ())),
    )
    stored = {port: editor.facts[inputs[port]].tensor for port in PORTS if port in inputs}
    tensors = {port: tensor for port, tensor in stored.items() if tensor is not None}
    if "X" not in inputs or "W" not in tensors or len(tensors) < len(stored) or len(shape) != 2:
        return None
    if not layout.is_packed or attribute(node, "revision", 1) > XW_PLUS_B.revision:
        return None
    if any(tensor.shape.numpy() != layout.shapes(*shape).get(port) for port, tensor in tensors.items()):
        raise Refused("its packed weights do not fit weights_shape")
    check_input(x := inputs["X"], editor)
    name, dtype = (
        (inputs["W"].name or "").removesuffix(f".{layout.name}"),
        editor.facts[x].dtype or ir.DataType.FLOAT,
    )
    return Linear(
        anchor=node,
        x=x,
        output=node.outputs[0],
        weights=Weights(name, tensors, dtype, layout, shape),
        bias=inputs.get("B"),
        residual=inputs.get("Residual"),
        activation=str(given["activation"]),
        gated=bool(given["gated"]),
        split=tuple(attribute(node, "split", ())) or None,
        other_outputs=tuple(node.outputs[1:]),
    )


READERS: dict[str, Callable[[ir.Node, Editor], Linear | None]] = {
    "MatMul": _product,
    "Gemm": _gemm,
    "com.microsoft.FusedMatMul": _product,
    f"{DOMAIN}.{XW_PLUS_B.name}": _converted,
}
