"""LayerNorm and its gradient."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ...support.errors import OnnxNormError
from .activations import ACTIVATIONS
from .builder import Body
from .call import Invocation, Outcomes
from .sets import SetView


class _Moments(NamedTuple):
    deviations: ir.Value
    mean: ir.Value
    variance: ir.Value


def layer_norm(body: Body, call: Invocation) -> Outcomes:
    scale, bias = call.inputs.get("Scale"), call.inputs.get("Bias")
    x = total = call.plus_residual(body, call.inputs["X"])
    sets = SetView(body, x, call.attributes)
    results = {"Sum": total}
    if set_shape := _plain_set_shape(body, call, sets):
        gain, offset = body.filled(set_shape, 1.0), body.filled(set_shape, 0.0)
        if scale is not None and scale.shape == set_shape:
            gain, scale = scale, None
        if scale is None and bias is not None and bias.shape == set_shape:
            offset, bias = bias, None
        y = _plain_norm(body, call, x, len(set_shape), gain, offset)
    elif _suits_stock_norms(body, call) and call.attributes["center"] and sets.contiguous:
        count, gain, offset = sets.group, body.filled([sets.group], 1.0), body.filled([sets.group], 0.0)
        if scale is not None and bias is not None and (channels := sets.instance_channels(scale, bias)):
            count, gain, offset, scale, bias = channels, scale, bias, None, None
        y = _instance_norm(body, call, sets, count, gain, offset)
    else:
        moments = _moments(body, call, sets, sets.view(total))
        y = sets.unview(body.Div(moments.deviations, _root(body, call, moments.variance)))
        occupied = body.Cast(body.Size(x), to=ir.DataType.BOOL)
        for name, statistic in (("Mean", moments.mean), ("Variance", moments.variance)):
            results[name] = body.Reshape(body.Where(occupied, statistic, 0.0), [-1])
    for op, parameter in ((body.Mul, scale), (body.Add, bias)):
        if parameter is not None:
            y = sets.apply(op, y, parameter)
    return {"Y": ACTIVATIONS[call.attributes["activation"]](body, y), **results}


def layer_norm_grad(body: Body, call: Invocation) -> Outcomes:
    dy, x = call.inputs["dY"], call.inputs["X"]
    scale, bias = call.inputs.get("Scale"), call.inputs.get("Bias")
    sets = SetView(body, x, call.attributes)
    deviations, mean, variance = _moments(body, call, sets, sets.view(x))
    per_set = body.Shape(mean)
    if "Mean" in call.inputs and call.attributes["center"]:
        deviations = body.Sub(sets.view(x), body.reshape(call.inputs["Mean"], per_set))
    if "Variance" in call.inputs:
        variance = body.reshape(call.inputs["Variance"], per_set)
    root = _root(body, call, variance)
    normalised = body.Div(deviations, root)

    g = sets.view(dy if scale is None else sets.apply(body.Mul, dy, scale))
    dx = body.Sub(g, body.Mul(normalised, sets.reduce("Mean", body.Mul(g, normalised))))
    if call.attributes["center"]:
        dx = body.Sub(dx, sets.reduce("Mean", g))
    results = {"dX": sets.unview(body.Div(dx, root))}
    if "dScale" in call.wanted:
        results["dScale"] = sets.sum_onto(body.Mul(dy, sets.unview(normalised)), scale or bias)
    if "dBias" in call.wanted:
        results["dBias"] = sets.sum_onto(dy, bias or scale)
    return results


def _moments(body: Body, call: Invocation, sets: SetView, x: ir.Value) -> _Moments:
    if not call.attributes["center"]:
        mean_square = sets.reduce("Mean", body.Mul(x, x))
        return _Moments(x, body.filled(body.Shape(mean_square), 0.0), mean_square)
    rough = _rough_mean(body, x, sets.view_axes)
    shifted = body.Sub(x, rough)
    remainder = sets.reduce("Mean", shifted)
    deviations = body.Sub(shifted, remainder)
    variance = sets.reduce("Mean", body.Mul(deviations, deviations))
    return _Moments(deviations, body.Add(rough, remainder), variance)


def _rough_mean(body: Body, x: ir.Value, axes: list[int]) -> ir.Value:
    """A shift after which a second mean loses no digits. For a constant set it is the value exactly."""
    mean = body.reduce("Mean", x, axes)
    # Any element will do. Opset 10 infers the wrong shape for a slice of an open dimension.
    few = x if body.opset == 10 else body.slice(x, [0] * len(axes), [1] * len(axes), axes)
    element = body.reduce("Max", few, axes)
    near = body.Less(body.Abs(body.Sub(mean, element)), body.Mul(body.Abs(element), 1 / 8))
    return body.Where(near, element, mean)


def _root(body: Body, call: Invocation, variance: ir.Value) -> ir.Value:
    """`sqrt(variance + epsilon)`, with infinity for 0 so that dividing by it gives 0."""
    epsilon = call.attributes["epsilon"]
    if not 0 <= epsilon < math.inf:
        raise OnnxNormError(f"epsilon is {epsilon}, expected a finite value of at least 0")
    if epsilon:
        return body.Sqrt(body.Add(variance, epsilon))
    root = body.Sqrt(variance)
    return body.Where(body.Less(root, float(np.finfo(body.arithmetic.numpy()).tiny)), math.inf, root)


def _suits_stock_norms(body: Body, call: Invocation) -> bool:
    return (
        body.arithmetic == ir.DataType.FLOAT
        and 0 < call.attributes["epsilon"] < math.inf
        and not call.wanted & {"Mean", "Variance"}
    )


def _instance_norm(
    body: Body, call: Invocation, sets: SetView, count: int, scale: ir.Value, bias: ir.Value
) -> ir.Value:
    """onnxruntime's is several times as fast as its parts, but accurate only on data that is near 0.

    Centring takes as long again, so a node that stands for that very operator does without.
    """
    normalise = partial(body.InstanceNormalization, epsilon=call.attributes["epsilon"])
    as_it_was, shape = call.attributes["was_instance_norm"], sets.x.shape
    if (
        as_it_was
        and shape is not None
        and len(shape) > 2
        and (sets.begin, sets.group) == (2, 1)
        and isinstance(shape[1], int)
    ):
        if count == 1:
            scale, bias = body.filled([shape[1]], 1.0), body.filled([shape[1]], 0.0)
        return normalise(sets.x, scale, bias)
    x = sets.as_instances(sets.x, count)
    y = normalise(x if as_it_was else body.Sub(x, _rough_mean(body, x, [2])), scale, bias)
    return body.reshape(y, body.Shape(sets.x))


def _plain_set_shape(body: Body, call: Invocation, sets: SetView) -> list[int] | None:
    """The shape of a set, if onnxruntime's own norm gives this node's result: it fails on empty sets."""
    shape, attributes, count = sets.x.shape, call.attributes, len(sets.axes)
    if (
        not _suits_stock_norms(body, call)
        or call.attributes["was_instance_norm"]
        or sets.begin is None
        or not sets.axes
        or sets.group > 1
        or (sets.per_channel and [sets.channel] != sets.axes)
    ):
        return None
    # What onnxruntime has to fuse first, it gets right only over the last axis of several.
    if not (attributes["center"] and body.opset >= 17) and (count > 1 or sets.begin == 0):
        return None
    candidates = [] if shape is None else [shape[sets.begin :]]
    if count == 1 and (scale := call.inputs.get("Scale")) and scale.shape and scale.shape[-1] != 1:
        candidates.append(scale.shape[-1:])
    for dims in candidates:
        if len(sizes := [size for size in dims if isinstance(size, int) and size > 0]) == len(dims):
            return sizes
    return None


def _plain_norm(
    body: Body, call: Invocation, x: ir.Value, count: int, scale: ir.Value, bias: ir.Value
) -> ir.Value:
    """A norm over the last `count` axes as PyTorch exports it, which every runtime recognises."""
    epsilon, center = call.attributes["epsilon"], call.attributes["center"]
    if center and body.opset >= 17:
        return body.LayerNormalization(x, scale, bias, axis=-count, epsilon=epsilon)
    if center:
        x = body.Sub(x, body.reduce("Mean", x, [-1]))
    y = body.Mul(body.Div(x, _root(body, call, body.reduce("Mean", body.Pow(x, 2.0), [-1]))), scale)
    return body.Add(y, bias) if center or "Bias" in call.inputs else y
