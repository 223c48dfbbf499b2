"""Tensors that broadcast, and whose axes 1 and 2 may lie the other way round in memory."""

from ...jit import Pointer, Value, Variable, loop, select, subroutine, when
from ..shapes import Dims


def swapped(dims: Dims, condition: Value) -> Dims:
    result = dims.copy()
    with when(condition):
        result.values[1], result.values[2] = dims.values[2], dims.values[1]
    return result


def strides_of(dims: Dims, is_swapped: Value, rank: Value) -> Pointer:
    """For each of `rank` axes, counted from the last: 0 for one that is missing or has one element."""
    strides = Dims.blank(rank).values
    _strides(strides, *dims, is_swapped, rank)
    return strides


@subroutine
def _strides(strides: Pointer, sizes: Pointer, own_rank: Value, is_swapped: Value, rank: Value) -> None:
    extent = Variable(1)
    for back in loop(rank):
        strides[back] = 0
        with when(back < own_rank):
            size = sizes[own_rank - 1 - back]
            strides[back], extent.value = select(size == 1, 0, extent.value), extent.value * size
    with when(is_swapped):
        strides[1], strides[2] = strides[2], strides[1]
