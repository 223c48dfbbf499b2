"""LayerNorm and its gradient."""

from functools import partial

from ...jit import ADDRESS, Pointer, libc, loop, select, when
from ...kernels.norms import norm
from ..node import Node, Tensor
from ..shapes import Dims
from .broadcasting import add, expanded, joint_dims
from .common import clear
from .flags import row_flags
from .sets import Sets


def layer_norm(node: Node) -> None:
    x, scale, bias, residual, _ = node.inputs
    of_sum = joint_dims(node, x.dims, residual)
    sets = Sets(node, of_sum, stretched_by=(scale, bias))
    axes = sets.axes(sets.placement(scale), sets.placement(bias))
    y, total, flat = node.output("Y", sets.dims), node.output("Sum", of_sum), Dims.of(sets.count)
    mean, variance = node.output("Mean", flat), node.output("Variance", flat)
    stretched = ~sets.dims.equals(of_sum)
    complaint = "Scale and Bias stretch X to {}, expected {} where Mean or Variance is an output"
    node.require(~(stretched & (mean.present | variance.present)), complaint, sets.dims, of_sum)
    with when(of_sum.product() == 0):
        clear(mean, flat)
        clear(variance, flat)

    flags = row_flags(node, sets.count)
    is_by_row = (sets.mask == 1 << of_sum.rank - 1) & (sets.group == 1) & ~stretched
    node.require(
        ~flags.start.present | is_by_row & ~mean.present & ~variance.present,
        "Rows is given, expected a norm over the last axis alone, without Mean or Variance",
    )

    apart = residual.given & (stretched | ~residual.dims.equals(x.dims))
    summed = total.where(total.present, node.allocate(y.dtype, select(apart, of_sum.product(), 0)))
    with when(apart & summed.present):
        add(summed, of_sum, x, residual)
    with when(stretched & ~apart & total.present):
        libc("memcpy", ADDRESS, total, x.data, of_sum.product() * y.dtype.size)
    node.done_if(~y.present)
    source = expanded(node, Tensor("Sum", summed.where(apart, x.data), of_sum), sets.dims)
    added, summing = (each.where(~apart & ~stretched, Pointer(None)) for each in (residual.data, total))

    known = dict(node.form.when)
    activation, center = str(known["activation"]), bool(known["center"]) if "center" in known else sets.center
    plan = norm.NormJob(axes, source, scale.data, mean, variance, sets.epsilon, center)
    is_wanted = partial(flags.has, rows=sets.count)
    norm.layer_norm(node, plan, bias.data, added, y, summing, activation, "axis" in known, is_wanted)
    for index in loop(2):
        flags.clear_others(node, y.where(index == 0, total), of_sum.product())


def layer_norm_grad(node: Node) -> None:
    dy, x, scale, bias, mean, variance = node.inputs
    sets = Sets(node, x.dims)
    node.require_shape(dy, x.dims)
    node.require_shape(mean, Dims.of(sets.count))
    node.require_shape(variance, Dims.of(sets.count))
    # A parameter that is not given takes the other's shape, or else lies flat over one set.
    of_scale, of_bias = sets.placement(scale), sets.placement(bias)
    of_either = of_scale.where(scale.given, of_bias.where(bias.given, sets.flat()))
    of_bias = of_bias.where(bias.given, of_either)
    dx, dscale, dbias = (
        node.output("dX", x.dims),
        node.output("dScale", of_either.dims),
        node.output("dBias", of_bias.dims),
    )
    with when(x.dims.product() == 0):
        clear(dscale, of_either.dims)
        clear(dbias, of_bias.dims)
    node.done_if(x.dims.product() == 0)
    axes = sets.axes(of_either, of_bias)
    plan = norm.NormJob(axes, x.data, scale.data, mean.data, variance.data, sets.epsilon, sets.center)
    norm.layer_norm_grad(node, plan, dy.data, dx, dscale, dbias)
