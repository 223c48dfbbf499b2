"""Reads columns of a packed W, so that a tied embedding needs no copy of its own."""

from ...jit import FLOAT32, INT16, Pointer, Value, loop, vectors, when
from ...ops.packing import BLOCK
from .weights import Packed


def read_column(
    out: Pointer, w: Packed, column: Value, scale: Pointer | None, factors: Pointer | None
) -> None:
    """`scale` has a factor for each column, and `factors` one for each row."""
    for k in loop(w.depth):
        if w.steps is None:
            value = w.panels.at(k, column)[0]
        else:
            value = (
                w.panels.at(k // 2, column).view(INT16)[k % 2].to(FLOAT32) * w.steps.at(k // BLOCK, column)[0]
            )
        out[k] = value if factors is None else value * factors[k]
    if scale is not None:
        with when(scale.present):
            for lanes in vectors(w.depth, out.dtype):
                out[lanes] *= scale[column]
