"""Attention."""

import numpy as np
import onnx_ir as ir

from ...support.errors import OnnxNormError
from ..schema import LOWEST
from .builder import Body, rank_of
from .call import Invocation, Outcomes

_ABOVE_LOWEST = float(np.nextafter(np.float32(LOWEST), np.float32(0)))


def attention(body: Body, call: Invocation) -> Outcomes:
    given, inputs = call.attributes, call.inputs
    axes = (1,) * 4 if given["head_axes"] is None else given["head_axes"]
    if len(axes) != 4 or not set(axes) <= {1, 2}:
        raise OnnxNormError(f"head_axes is {list(axes)}, expected 1 or 2 for each of Q, K, V and Y")
    if ("Keep" in inputs) != ("Fill" in inputs):
        raise OnnxNormError("only one of Keep and Fill is given, expected both or neither")
    rank = 4 if inputs["K"].shape is None else rank_of(inputs["K"], "K")

    def swapped(value: ir.Value, head_axis: int) -> ir.Value:
        return value if head_axis == 1 else body.Transpose(value, perm=[0, 2, 1, 3])

    q, k, v = (swapped(inputs[port], axis) for port, axis in zip("QKV", axes, strict=False))
    if given["group"] != 1:
        k, v = (_repeated(body, each, given["group"]) for each in (k, v))
    scores = _scores(
        body, call, body.MatMul(q, body.Transpose(k, perm=[*range(rank - 2), rank - 1, rank - 2]))
    )
    weights = body.Softmax(scores, axis=rank - 1)
    if given["masked_to_zero"]:
        live = body.Where(body.Less(scores, _ABOVE_LOWEST), 0.0, 1.0)
        weights = body.Where(body.Less(body.reduce("Sum", live, [rank - 1]), 0.5), 0.0, weights)
    if given["nan_to_zero"]:
        weights = body.Where(body.IsNaN(weights), 0.0, weights)
    return {"Y": swapped(body.MatMul(weights, v), axes[3])}


def attended_keys(body: Body, call: Invocation) -> Outcomes:
    """To flag every key is always right, and costs nothing where nothing is skipped."""
    return {"Keys": body.array(np.ones((1, 1), bool))}


def _scores(body: Body, call: Invocation, scores: ir.Value) -> ir.Value:
    given, inputs = call.attributes, call.inputs
    if (scale := given["scale"] / (given["softcap"] or 1)) != 1:
        scores = body.Mul(scores, scale)
    if given["softcap"]:
        scores = body.Mul(body.Tanh(scores), given["softcap"])
    if "Bias" in inputs:
        scores = body.Add(scores, inputs["Bias"])
    if "Keep" in inputs:
        scores = body.Where(inputs["Keep"], scores, inputs["Fill"])
    if "Mask" in inputs:
        scores = body.Add(scores, inputs["Mask"])
    return scores if given["floor"] is None else body.Max(scores, given["floor"])


def _repeated(body: Body, heads: ir.Value, group: int) -> ir.Value:
    """Each head `group` times."""
    leading, plane = body.dims(heads, 0, -2), body.dims(heads, -2)
    spread = body.Expand(body.reshape(heads, leading, [1], plane), [group, 1, 1])
    return body.reshape(spread, body.dims(heads, 0, -3), body.Mul(body.dims(heads, -3, -2), group), plane)
