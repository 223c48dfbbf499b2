"""ReduceDot and its gradient."""

import onnx_ir as ir

from .builder import Body, from_front, rank_of
from .call import Invocation, Outcomes


def reduce_dot(body: Body, call: Invocation) -> Outcomes:
    x, keepdims = call.inputs["X"], int(bool(call.attributes["keepdims"]))
    product = body.Mul(x, call.inputs["Y"])
    listed = from_front(call.attributes["axis"] or (), x)
    if "axes" not in call.inputs and (body.opset < 13 or min(listed, default=0) >= 0):
        return {"Z": body.reduce("Sum", product, listed, keepdims)}
    if body.opset >= 13:
        # onnxruntime 1.27 ignores a negative axis of an empty tensor.
        axes = body.Reshape(call.inputs.get("axes", listed), [-1])
        axes = body.Where(body.Less(axes, 0), body.Add(axes, body.Size(body.Shape(x))), axes)
        return {"Z": body.ReduceSum(product, axes, keepdims=keepdims)}
    # ReduceSum's axes are still an attribute.
    if (rank := rank_of(x, "X")) == 0:
        return {"Z": product}
    summed, shape = _summed_axes(body, call), body.Shape(x)
    kept = body.Where(summed, 1, shape) if keepdims else body.Compress(shape, body.Not(summed), axis=0)
    return {"Z": body.reshape(body.sum_where(product, summed, rank), kept)}


def reduce_dot_grad(body: Body, call: Invocation) -> Outcomes:
    dz, x, y = (call.inputs[name] for name in ("dZ", "X", "Y"))
    spread = body.Or(_summed_axes(body, call), body.Equal(body.Size(dz), 1))
    dz = body.reshape(dz, body.Where(spread, 1, body.Shape(x)))
    return {"dX": body.Mul(y, dz), "dY": body.Mul(x, dz)}


def _summed_axes(body: Body, call: Invocation) -> ir.Value:
    """A mask over the axes of X."""
    axes = call.inputs.get("axes", list(call.attributes["axis"] or ()))
    shape = body.Shape(call.inputs["X"])
    positions = body.NonZero(body.Add(shape, 1))  # as a row; Range came only with opset 11
    column = body.Reshape(axes, [-1, 1])
    named = body.Or(body.Equal(column, positions), body.Equal(body.Add(column, body.Size(shape)), positions))
    times = body.reduce("Sum", body.Cast(named, to=ir.DataType.INT64), [0], keepdims=0)
    return body.Or(body.Cast(times, to=ir.DataType.BOOL), body.Equal(body.Size(axes), 0))
