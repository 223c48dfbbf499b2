"""LayerNorm and its gradient."""

from ...jit import when
from ...kernels import norm
from ...ops import schema
from ..node import Node
from ..shapes import Dims
from ..signatures import RMS_FORM
from .common import clear
from .sets import Sets


def layer_norm(node: Node) -> None:
    x, scale, bias, residual = node.inputs
    sets = Sets(node, x.dims)
    axes = sets.axes(sets.placement(scale), sets.placement(bias))
    node.require_shape(residual, x.dims)
    y, total, flat = node.output("Y", x.dims), node.output("Sum", x.dims), Dims.of(sets.count)
    mean, variance = node.output("Mean", flat), node.output("Variance", flat)
    with when(x.dims.product() == 0):
        clear(mean, flat)
        clear(variance, flat)
    node.done_if(~y.present)
    form = node.variant.form
    activation = "none" if form == RMS_FORM else schema.ACTIVATIONS[form]
    center = form != RMS_FORM if activation == "none" else sets.center
    plan = norm.Norm(axes, x.data, scale.data, mean, variance, sets.epsilon, center)
    norm.layer_norm(node, plan, bias.data, residual.data, y, total, activation)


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
    plan = norm.Norm(axes, x.data, scale.data, mean.data, variance.data, sets.epsilon, sets.center)
    norm.layer_norm_grad(node, plan, dy.data, dx, dscale, dbias)
