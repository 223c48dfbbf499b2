"""Inputs that nearly always have one shape, but that the graph would have broadcast if they did not.

That case takes a separate pass, as it did in the graph, and the kernels never see it.
"""

from ...jit import Pointer, Value, loop, select, stack, subroutine, text, when
from ...kernels.axes import DenseAxes
from ...kernels.broadcast import add_broadcast
from ..node import Node, Tensor
from ..shapes import Dims


def joint_dims(node: Node, dims: Dims, other: Tensor) -> Dims:
    """What `dims` and a tensor of the same rank, if it is given, broadcast to."""
    joint = dims.copy()
    with when(other.given):
        fits = (other.dims.rank == dims.rank) & joint.stretch(other.dims)
        complaint = "{} has shape {}, expected {} or one of its rank that broadcasts with it"
        node.require(fits, complaint, text(other.name), other.dims, dims)
    return joint


def add(out: Pointer, dims: Dims, first: Tensor, second: Tensor) -> None:
    """All three have one rank."""
    _add(out, *dims, first.data, first.dims.values, second.data, second.dims.values)


def expanded(node: Node, tensor: Tensor, dims: Dims) -> Pointer:
    """The tensor's elements, repeated to fill `dims`."""
    smaller = ~tensor.dims.equals(dims)
    copy = node.allocate(tensor.data.dtype, select(smaller, dims.product(), 0))
    with when(copy.present):
        zero, ones = stack(copy.dtype), Dims.blank(dims.rank)
        zero[0] = -0.0
        for axis in loop(dims.rank):
            ones.values[axis] = 1
        add(copy, dims, tensor, Tensor("", zero, ones))
    return copy.where(smaller, tensor.data)


@subroutine
def _add(
    out: Pointer,
    sizes: Pointer,
    rank: Value,
    first: Pointer,
    of_first: Pointer,
    second: Pointer,
    of_second: Pointer,
) -> None:
    axes = DenseAxes()
    for depth in loop(rank):
        axis = rank - 1 - depth
        axes.enclose(sizes[axis], True, of_first[axis] != 1, of_second[axis] != 1)
    add_broadcast(axes, first, second, out)
