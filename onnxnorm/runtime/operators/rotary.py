"""Rotary."""

from ...jit import lift, loop, parallel, text
from ...kernels.resources import THREADED_ELEMENTS
from ...kernels.rotary import turn
from ..node import Node
from .layouts import strides_of, swapped


def rotary(node: Node) -> None:
    x, cos, sin = node.inputs
    transposed, interleaved = node.number("transposed") != 0, node.number("interleaved") != 0
    node.require(x.dims.rank == 4, "X has shape {}, expected rank 4", x.dims)
    node.require(x.dims.last % 2 == 0, "X has shape {}, expected an even last size", x.dims)
    dims, size = swapped(x.dims, transposed), x.dims.last
    for table in (cos, sin):
        complaint = "{} has shape {}, expected one that broadcasts with {} and has its last size"
        node.require(table.dims.rank >= 1, complaint, text(table.name), table.dims, dims)
        fits = (table.dims.last == size) & dims.stretch(table.dims)
        node.require(fits, complaint, text(table.name), table.dims, dims)
    y = node.output("Y", dims)
    node.done_if(~y.present)

    _, planes, rows = (dims.values[axis] for axis in range(3))
    strides = [strides_of(each.dims, transposed & (each is x), lift(4)) for each in node.inputs]
    for plane in parallel(node.pool, dims.values[0] * planes, dims.product() >= THREADED_ELEMENTS):
        starts = [
            tensor.data + plane // planes * own[3] + plane % planes * own[2]
            for tensor, own in zip(node.inputs, strides, strict=True)
        ]
        for row in loop(rows):
            of_x, of_cos, of_sin = (start + row * own[1] for start, own in zip(starts, strides, strict=True))
            turn(y + (plane * rows + row) * size, of_x, of_cos, of_sin, size, interleaved)
