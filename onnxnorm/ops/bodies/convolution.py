"""Convolution."""

import math

import onnx_ir as ir

from ...support.errors import OnnxNormError
from ..formats import KN
from ..layouts import filter_axes, to_first, to_last
from ..schema import AFFINE, SNAKE
from .activations import ACTIVATIONS
from .builder import Body
from .call import Invocation, Outcomes
from .linear import weights_of


def convolution(body: Body, call: Invocation) -> Outcomes:
    given, w = call.attributes, weights_of(body, call)
    if len(window := given["kernel_shape"] or ()) not in (1, 2) or min(window) < 1:
        raise OnnxNormError(f"kernel_shape is {list(window)}, expected one or two sizes of at least 1")
    if given["weights_format"] != KN.number:  # which here is Conv's own layout, as `restore` leaves it
        depth, filters = given["weights_shape"]
        if (last := w.producer()) and last.op_type == "Reshape":  # each step is a copy as onnxruntime loads
            w = last.inputs[0] or w
        w = body.Reshape(w, [*window, depth // math.prod(window), filters])
        w = body.Transpose(w, perm=filter_axes(len(window) + 2, given["transposed"]))
    names = ("kernel_shape", "strides", "pads", "dilations", *["output_padding"] * bool(given["transposed"]))
    geometry = {name: list(given[name]) for name in names if given[name]}
    apply = body.ConvTranspose if given["transposed"] else body.Conv
    x, rank = call.inputs["X"], len(window) + 2
    x = body.Transpose(x, perm=to_first(rank)) if given["x_channels_last"] else x
    x = _affine(body, x, *pair) if (pair := _pair(call, AFFINE)) else x
    x = _activated(body, x, given["before"], given["before_slope"])
    x = _snake(body, x, rank, *pair) if (pair := _pair(call, SNAKE)) else x
    y, residual = apply(x, w, *filter(None, [call.inputs.get("B")]), **geometry), call.inputs.get("Residual")
    y = body.Transpose(y, perm=to_last(rank)) if given["y_channels_last"] else y
    y = body.Add(y, residual) if residual and given["residual_first"] else y
    y = _activated(body, y, given["activation"], given["slope"])
    return {"Y": body.Add(y, residual) if residual and not given["residual_first"] else y}


def _pair(call: Invocation, names: tuple[str, str]) -> list[ir.Value]:
    if len(given := [call.inputs[name] for name in names if name in call.inputs]) == 1:
        raise OnnxNormError(f"one of {' and '.join(names)} is given, expected both or neither")
    return given


def _affine(body: Body, x: ir.Value, factor: ir.Value, shift: ir.Value) -> ir.Value:
    """Unlike Mul and Add, this keeps onnxruntime's blocked layout."""
    mean, variance = (body.filled(body.Shape(factor), it) for it in (0.0, 1.0))
    return body.BatchNormalization(x, factor, shift, mean, variance, epsilon=0.0)


def _snake(body: Body, x: ir.Value, rank: int, *given: ir.Value) -> ir.Value:
    frequency, gain = (body.Reshape(it, [1, -1, *[1] * (rank - 2)]) for it in given)
    sine = body.Sin(body.Mul(x, frequency))
    return body.Add(x, body.Mul(body.Mul(sine, sine), gain))


def _activated(body: Body, x: ir.Value, name: str, slope: float) -> ir.Value:
    return body.LeakyRelu(x, alpha=slope) if name == "leaky_relu" else ACTIVATIONS[name](body, x)
