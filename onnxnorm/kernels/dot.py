"""Sums and dot products over any axes."""

from ..jit import Pointer
from .axes import Axes
from .blocks import blocks
from .plan import Plan
from .resources import Resources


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
    for block in blocks(Plan(resources, axes, x.arithmetic)):
        for at in block.elements():
            gradient = dz[at.first]
            dx[at], dy[at] = y[at] * gradient, x[at] * gradient
