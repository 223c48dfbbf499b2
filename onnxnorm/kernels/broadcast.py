"""Adds tensors of different shapes."""

from ..jit import Pointer, loop, vectors
from .axes import Axes, Broadcast, Strides


def add_broadcast(axes: Axes, first: Pointer, second: Pointer, out: Pointer) -> None:
    """`first` and `second` are the axes' broadcast tensors."""
    axes = axes.merged()
    size, strides = axes[0]
    for run in loop(axes.size(1)):
        at = axes.locate(run, 1, Strides())
        for lanes in vectors(size, out.arithmetic):
            terms = (
                first[Broadcast(lanes, at.first, strides.first)],
                second[Broadcast(lanes, at.second, strides.second)],
            )
            (out + at.dense)[lanes] = terms[0] + terms[1]
