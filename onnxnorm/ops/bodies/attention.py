"""Attention."""

import onnx_ir as ir

from ...support.errors import OnnxNormError
from .builder import Body
from .call import Invocation, Outcomes


def attention(body: Body, call: Invocation) -> Outcomes:
    axes = call.attributes["head_axes"]
    axes = (1,) * 4 if axes is None else axes
    if len(axes) != 4 or not set(axes) <= {1, 2}:
        raise OnnxNormError(f"head_axes is {list(axes)}, expected 1 or 2 for each of Q, K, V and Y")

    def swapped(value: ir.Value, head_axis: int) -> ir.Value:
        return value if head_axis == 1 else body.Transpose(value, perm=[0, 2, 1, 3])

    keys = body.Transpose(call.inputs["K"], perm=[0, axes[1], 3, 3 - axes[1]])
    scores = body.MatMul(swapped(call.inputs["Q"], axes[0]), keys)
    if call.attributes["scale"] != 1:
        scores = body.Mul(scores, call.attributes["scale"])
    if "Mask" in call.inputs:
        scores = body.Add(scores, call.inputs["Mask"])
    weights = body.Softmax(scores, axis=3)
    if call.attributes["nan_to_zero"]:
        weights = body.Where(body.IsNaN(weights), 0.0, weights)
    return {"Y": swapped(body.MatMul(weights, swapped(call.inputs["V"], axes[2])), axes[3])}
