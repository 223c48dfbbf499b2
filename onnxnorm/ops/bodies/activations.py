"""The activations, spelt as onnxruntime fuses them."""

import math
from collections.abc import Callable

import onnx_ir as ir

from .builder import Body


def _gelu(body: Body, x: ir.Value) -> ir.Value:
    if body.arithmetic == ir.DataType.DOUBLE:
        return body.Mul(body.Mul(x, 0.5), _erfc(body, body.Mul(x, -math.sqrt(0.5))))
    if body.opset >= 20:
        return body.Gelu(x)
    return body.Mul(body.Mul(x, 0.5), body.Add(body.Erf(body.Div(x, math.sqrt(2))), 1.0))


def _erfc(body: Body, z: ir.Value) -> ir.Value:
    """onnxruntime has no float64 Erf. This is the midpoint rule on erfc's integral, plus its pole's term.

    The step leaves an error of exp(-(pi / step)**2), which is below float64's rounding.
    """
    step = 0.5
    z = body.Max(body.Min(z, 40.0), -40.0)
    square = body.Mul(z, z)
    points = [((k + 0.5) * step) ** 2 for k in range(13)]
    series = body.Sum(*(body.Div(math.exp(-point), body.Add(square, point)) for point in points))
    integral = body.Mul(body.Mul(body.Mul(z, 2 * step / math.pi), body.Exp(body.Neg(square))), series)
    return body.Add(integral, body.Mul(_sigmoid(body, body.Mul(z, -2 * math.pi / step)), 2.0))


def _sigmoid(body: Body, x: ir.Value) -> ir.Value:
    if body.arithmetic == ir.DataType.FLOAT:
        return body.Sigmoid(x)
    # onnxruntime would fuse a float64 Sigmoid with its Mul into an operator that it has only for float32.
    return body.Reciprocal(body.Add(body.Exp(body.Neg(x)), 1.0))


def _gelu_tanh(body: Body, x: ir.Value) -> ir.Value:
    if body.opset >= 20 and body.arithmetic == ir.DataType.FLOAT:
        return body.Gelu(x, approximate="tanh")
    cubic = body.Add(x, body.Mul(body.Pow(x, 3.0), 0.044715))
    if body.arithmetic == ir.DataType.DOUBLE:
        return body.Mul(x, _sigmoid(body, body.Mul(cubic, math.sqrt(8 / math.pi))))
    return body.Mul(body.Mul(x, 0.5), body.Add(body.Tanh(body.Mul(cubic, math.sqrt(2 / math.pi))), 1.0))


ACTIVATIONS: dict[str, Callable[[Body, ir.Value], ir.Value]] = {
    "none": lambda body, x: x,
    "relu": lambda body, x: body.Relu(x),
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    "silu": lambda body, x: body.Mul(x, _sigmoid(body, x)),
    "quick_gelu": lambda body, x: body.Mul(x, _sigmoid(body, body.Mul(x, 1.702))),
}
