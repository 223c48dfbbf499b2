"""The activation functions, to the precision of the vector they are given."""

import math
from collections.abc import Callable
from functools import cache, partial

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from ..jit import FLOAT32, INT32, INT64, Value, clamp, maximum, minimum, select

LOG2_E = math.log2(math.e)


def relu(x: Value) -> Value:
    return maximum(x, 0)


def silu(x: Value) -> Value:
    return x / (1 + exp2(x * -LOG2_E))


def quick_gelu(x: Value) -> Value:
    return x / (1 + exp2(x * (-1.702 * LOG2_E)))


def tanh(x: Value) -> Value:
    """Near 0 the exponential's form would lose its relative accuracy."""
    near = x * _polynomial(x * x, _tanh_ratio, 0.0, 0.36, 5)
    return select(abs(x) < 0.6, near, 1 - 2 / (1 + exp2(x * (2 * LOG2_E))))


def _tanh_ratio(square: float) -> float:
    return math.tanh(math.sqrt(square)) / math.sqrt(square)


def gelu_tanh(x: Value) -> Value:
    slope = -2 * LOG2_E * math.sqrt(2 / math.pi)  # (1 + tanh(u)) / 2 is the sigmoid of 2u
    return x / (1 + exp2(x * (x * x * (0.044715 * slope) + slope)))


def gelu(x: Value) -> Value:
    """relu(x) less |x| times the normal distribution's tail beyond |x|: nothing cancels on either side."""
    reach, degree = (6, 7) if x.dtype == FLOAT32 else (9, 20)  # beyond `reach` the tail is below rounding
    distance = minimum(abs(x), reach)
    ratio = _polynomial(8 / (distance + 4) - 1.4, _tail_over_density, 8 / (reach + 4) - 1.4, 0.6, degree)
    return relu(x) - distance * ratio * exp2(x * x * (-LOG2_E / 2))


def sine_squared(half_turns: Value) -> Value:
    """Of π times a float32."""
    rounder = 1.5 * 2**23
    rest = half_turns - (half_turns + rounder - rounder)
    square = minimum(rest * rest, 0.25)  # which only numbers too large to have a phase exceed
    return square * _polynomial(square, _sine_ratio, 0.0, 0.25, 6)


def _sine_ratio(square: float) -> float:
    return math.sin(math.pi * math.sqrt(square)) ** 2 / square


ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "none": lambda x: x,
    "relu": relu,
    "gelu": gelu,
    "gelu_tanh": gelu_tanh,
    "silu": silu,
    "quick_gelu": quick_gelu,
}
COSTLY = ACTIVATIONS.keys() - {"none", "relu"}


def _coarse_gelu(odd_part: Callable[[float], float], x: Value) -> Value:
    """Within 4e-4, in a third of the operations."""
    raised = maximum(x, -4)
    inner = minimum(raised, 4)
    return raised * (inner * _polynomial(inner * inner, odd_part, 0.0, 16.0, 7) + 0.5)


def _erf_ratio(square: float) -> float:
    return math.erf(math.sqrt(square / 2)) / 2 / math.sqrt(square)


def _cubic_ratio(square: float) -> float:
    return math.tanh(math.sqrt(2 * square / math.pi) * (1 + 0.044715 * square)) / 2 / math.sqrt(square)


COARSE_ACTIVATIONS = ACTIVATIONS | {
    "gelu": partial(_coarse_gelu, _erf_ratio),
    "gelu_tanh": partial(_coarse_gelu, _cubic_ratio),
}
"""For sums of 8-bit products, which err far more."""


def _tail_over_density(u: float) -> float:
    """Nearly straight in this variable, so a short polynomial fits."""
    distance = 8 / (u + 1.4) - 4
    return math.erfc(distance / math.sqrt(2)) / 2 * math.exp(distance**2 / 2)


def exp2(x: Value) -> Value:
    """Saturates to 0 and to infinity."""
    integer, mantissa, bias, degree = (INT32, 23, 127, 5) if x.dtype == FLOAT32 else (INT64, 52, 1023, 11)
    x = clamp(x, -bias, bias + 1)
    rounder = 1.5 * 2**mantissa + bias  # adding it leaves round(x) + bias in the lowest bits
    rounded = x + rounder
    power = (rounded.view(integer) << mantissa).view(x.dtype)
    return _polynomial(x - (rounded - rounder), math.exp2, -0.5, 0.5, degree) * power


def _polynomial(x: Value, function: Callable[[float], float], low: float, high: float, degree: int) -> Value:
    """`function` of an `x` between `low` and `high`."""
    *rest, second, first = _fit(function, low, high, degree)
    total = x * first + second
    for coefficient in reversed(rest):
        total = total * x + coefficient
    return total


@cache
def _fit(function: Callable[[float], float], low: float, high: float, degree: int) -> list[float]:
    series = Chebyshev.interpolate(np.vectorize(function), degree, [low, high])
    return list(map(float, series.convert(kind=Polynomial).coef))
