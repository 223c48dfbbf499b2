"""Sums and dot products over any axes."""

from ...jit import Pointer
from ..axes import Axes
from ..resources import Resources
from .blocks import blocks, exceeds_cache
from .plan import Plan


def reduce_sum(resources: Resources, axes: Axes, x: Pointer, z: Pointer) -> None:
    for block in blocks(Plan(resources, axes, x.arithmetic)):
        block.save(z, block.sums(1, lambda at: [x[at]])[0])


def reduce_dot(resources: Resources, axes: Axes, x: Pointer, y: Pointer, z: Pointer) -> None:
    for block in blocks(Plan(resources, axes, x.arithmetic)):
        block.save(z, block.sums(1, lambda at: [x[at] * y[at]])[0])


def reduce_dot_grad(
    resources: Resources, axes: Axes, dz: Pointer, x: Pointer, y: Pointer, dx: Pointer, dy: Pointer
) -> None:
    """`dz` is the axes' first broadcast tensor."""
    past_cache = exceeds_cache(axes, dx)
    for block in blocks(Plan(resources, axes, x.arithmetic)):
        for at in block.elements():
            gradient = dz[at.first]
            of_x, of_y = y[at] * gradient, x[at] * gradient
            block.write(at, dx, of_x, past_cache)
            block.write(at, dy, of_y, past_cache)
