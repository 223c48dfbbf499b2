"""Checks the inputs that say which rows to skip. Where every flag is set they may have any shape."""

from ...jit import INT8, Pointer, Value, Variable, lift, select, text, when
from ...kernels.flags import Flags, count_set
from ..node import Node, Tensor


def row_flags(node: Node, rows: Value) -> Flags:
    """For a tensor of so many rows, of which each flag stands for an equal run."""
    tensor = node["Rows"]
    flags = Flags(_unless_all_set(tensor), lift(1), tensor.dims.product())
    with when(flags.start.present):
        complaint = "Rows has shape {}, expected a number of flags that divides the {} rows"
        node.require(rows % flags.size == 0, complaint, tensor.dims, rows)
    return flags


def plane_flags(node: Node, tensor: Tensor, planes: Value, length: Value) -> Flags:
    """For planes of `length` rows, of which each row of flags stands for an equal run."""
    start, samples = _unless_all_set(tensor), Variable(1)
    with when(start.present):
        complaint = "{} has shape {}, expected [n, {}], where n divides the {} heads of the batch"
        values = text(tensor.name), tensor.dims, length, planes
        node.require(tensor.dims.rank == 2, complaint, *values)
        samples.value = tensor.dims.values[0]
        node.require((tensor.dims.last == length) & (planes % samples.value == 0), complaint, *values)
    return Flags(start, samples.value, length)


def _unless_all_set(tensor: Tensor) -> Pointer:
    size, start = select(tensor.given, tensor.dims.product(), 0), tensor.data.view(INT8)
    return start.where(count_set(start, size) < size, Pointer(None))
