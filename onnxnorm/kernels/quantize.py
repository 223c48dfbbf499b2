"""Rounds a block of X to int16, as `ops.packing.quantize` does with W."""

from ..jit import Pointer, Value, Variable, clamp, lanes_of, lift, maximum, select, vectors
from ..ops.schema import LENGTH

_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the lowest bits
_EXPONENT = 0xFF << 23


def quantize_block(integers: Pointer, x: Pointer, count: Value) -> Value:
    """Fills `integers`, padded with zeros to a vector, and gives the step: NaN unless `x` is finite."""
    width = lanes_of("float32")
    peaks = Variable(lift(0, "int32", width))
    for lanes in vectors(count, "float32"):
        peaks.value = maximum(peaks.value, abs(x[lanes]).view("int32"))
    peak = peaks.value.fold(maximum)
    # Dividing by a power of two near the peak keeps the squares in range at any magnitude.
    exponent = clamp(peak & _EXPONENT, 1 << 23, 253 << 23)
    unit, per_unit = exponent.view("float32"), ((254 << 23) - exponent).view("float32")

    squares = Variable(lift(0, "float32", width))
    for lanes in vectors(count, "float32"):
        scaled = x[lanes] * per_unit
        squares.value += scaled * scaled
    by_length = squares.value.fold().sqrt() * (1 / LENGTH)
    step = maximum(by_length, maximum(peak.view("float32") * per_unit, 2.0**-23) * (1 / 32767))

    per_step = 1 / step
    for lanes in vectors(count, "float32"):
        rounded = x[lanes] * per_unit * per_step + _ROUNDER
        integers[lanes._replace(mask=None)] = rounded.view("int32")
    return select(peak < _EXPONENT, step * unit, float("nan"))
