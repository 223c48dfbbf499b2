"""ReduceDot and its gradient."""

from typing import NamedTuple

from ...jit import Value, Variable, loop, select, when
from ...kernels.axes import Axes, DenseAxes
from ...kernels.norms import dot
from ..node import Node, Tensor
from ..shapes import Dims
from .broadcasting import expanded, joint_dims
from .common import axes_from, axis_mask, clear, holds


def reduce_dot(node: Node) -> None:
    x, y, axes = node.inputs
    joint = joint_dims(node, x.dims, y)
    reduction = _Reduction.of(node, joint, axes)
    dims = reduction.result_dims(node.number("keepdims") != 0)
    z = node.output("Z", dims)
    with when(joint.product() == 0):
        clear(z, dims)
    node.done_if(~z.present | (joint.product() == 0))
    dot.reduce_dot(node, reduction.axes(), expanded(node, x, joint), expanded(node, y, joint), z)


def reduce_dot_grad(node: Node) -> None:
    dz, x, y, axes = node.inputs
    node.require_shape(y, x.dims)
    reduction = _Reduction.of(node, x.dims, axes)
    scalar = dz.dims.product() == 1
    with when(~scalar & ~dz.dims.equals(reduction.result_dims(node.number("keepdims") == 0))):
        node.require_shape(dz, reduction.result_dims(node.number("keepdims") != 0))
    dx, dy = node.output("dX", x.dims), node.output("dY", y.dims)
    node.done_if(~dx.present | ~dy.present)
    spread = reduction._replace(mask=select(scalar, -1, reduction.mask))
    dot.reduce_dot_grad(node, spread.axes(broadcasts_result=True), dz.data, x.data, y.data, dx, dy)


class _Reduction(NamedTuple):
    dims: Dims
    mask: Value

    @staticmethod
    def of(node: Node, dims: Dims, axes: Tensor) -> "_Reduction":
        node.require(axes.dims.rank <= 1, "axes has shape {}, expected a list", axes.dims)
        attribute = node.numbers("axis")
        count = select(axes.given, axes.dims.product(), attribute.rank)
        mask = axis_mask(node, Dims(axes.data.where(axes.given, attribute.values), count), dims.rank)
        return _Reduction(dims, select(mask == 0, axes_from(0, dims.rank), mask))

    def result_dims(self, keepdims: Value) -> Dims:
        dims, rank = Dims.blank(0), Variable(0)
        for axis, size in self.dims.each():
            with when(keepdims | ~holds(self.mask, axis)):
                dims.values[rank.value] = select(holds(self.mask, axis), 1, size)
                rank.value += 1
        return dims._replace(rank=rank.value)

    def axes(self, broadcasts_result: bool = False) -> Axes:
        axes = DenseAxes()
        for depth in loop(self.dims.rank):
            axis = self.dims.rank - 1 - depth
            kept = ~holds(self.mask, axis)
            axes.enclose(self.dims.values[axis], kept, kept & broadcasts_result)
        return axes
