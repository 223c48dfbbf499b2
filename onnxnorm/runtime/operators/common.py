"""Checks and steps that several operators share."""

from ...jit import Pointer, Value, Variable, select, text, when
from ..node import Node
from ..shapes import Dims


def resolve_axis(node: Node, name: str, axis: Value, rank: Value) -> Value:
    """`axis` counted from the front."""
    complaint = "{} is {}, expected {} to {} for an input of rank {}"
    node.require((axis >= -rank) & (axis < rank), complaint, text(name), axis, -rank, rank - 1, rank)
    return select(axis < 0, axis + rank, axis)


def axis_mask(node: Node, axes: Dims, rank: Value) -> Value:
    """One bit for each of `axes`."""
    mask = Variable(0)
    for _, given in axes.each():
        axis = resolve_axis(node, "axis", given, rank)
        node.require(
            ~holds(mask.value, axis), "axis is {}, which repeats {}, expected each axis once", axes, axis
        )
        mask.value |= 1 << axis
    return mask.value


def holds(mask: Value, axis: Value) -> Value:
    return (mask >> axis & 1) == 1


def axes_from(first: Value | int, rank: Value) -> Value:
    """The mask of axis `first` and all after it."""
    return (1 << rank) - (1 << first)


def clear(output: Pointer, dims: Dims) -> None:
    with when(output.present):
        output.clear(dims.product())
