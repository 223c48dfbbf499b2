"""Convolution."""

from ...jit import FLOAT32, FLOAT64, Pointer, Value, Variable, maximum, select, when
from ...kernels.convolution.convolve import convolve
from ...kernels.convolution.geometry import Axis
from ...kernels.convolution.planes import Activation, Result, activate
from ...kernels.convolution.taps import Filters
from ...ops.formats import PANELS
from ..node import Node, Tensor
from ..shapes import Dims
from .broadcasting import add, joint_dims
from .weights import packed_weights

_LARGEST = 1 << 20  # of a kernel's size, a stride, a dilation or a pad


def convolution(node: Node) -> None:
    x, residual, weights = node["X"], node["Residual"], packed_weights(node, PANELS)
    window = node.numbers("kernel_shape")
    is_known = node.has("kernel_shape") & ((window.rank == 1) | (window.rank == 2))
    node.require(is_known, "kernel_shape is {}, expected one or two sizes", window)
    node.require(x.dims.rank == window.rank + 2, "X has shape {}, expected rank {}", x.dims, window.rank + 2)
    down, across = _axes(node, x.dims, window.rank)
    samples, channels = x.dims.values[0], x.dims.values[1]
    complaint = (
        "X has shape {}, expected channels that, times a kernel of {}, make W's K = {}, which is not 0"
    )
    node.require(
        (channels * window.product() == weights.depth) & (channels > 0),
        complaint,
        x.dims,
        window,
        weights.depth,
    )
    node.require_shape(node["B"], Dims.of(weights.columns))

    dims = Dims.of(samples, weights.columns, down.length, across.length)._replace(rank=x.dims.rank)
    dims.values[dims.rank - 1] = across.length
    joint = joint_dims(node, dims, residual)
    y = node.output("Y", joint)
    node.done_if(~y.present)
    before, after = (
        Activation(node.number(kind), node.number(slope, FLOAT64).to(FLOAT32))
        for kind, slope in (("before", "before_slope"), ("activation", "slope"))
    )
    apart, is_first = residual.given & ~residual.dims.equals(dims), node.number("residual_first") != 0
    own = node.allocate(FLOAT32, select(apart, dims.product(), 0)).where(apart, y)
    early = after._replace(kind=select(apart & is_first, 0, after.kind))
    result = Result(own, residual.data.where(~apart, Pointer(None)), early, is_first)
    convolve(
        node,
        x.data,
        samples,
        (down, across),
        before,
        Filters(weights.w.panels, channels, node["B"].data),
        result,
        node.form.rounds,
    )
    with when(apart):
        add(y, joint, Tensor("Y", own, dims), residual)
        activate(y, select(is_first, joint.product(), 0), after)


def _axes(node: Node, dims: Dims, rank: Value) -> tuple[Axis, Axis]:
    """A signal is an image of one row."""
    taps, strides, dilations = (
        _listed(node, name, rank, 1) for name in ("kernel_shape", "strides", "dilations")
    )
    pads, extras = _listed(node, "pads", 2 * rank, 0), _listed(node, "output_padding", rank, 0)
    transposed, axes = node.number("transposed") != 0, []
    for index in (rank - 2, rank - 1):
        size, tap, stride, dilation = (
            select(index < 0, 1, each[maximum(index, 0)])
            for each in (dims.values + 2, taps, strides, dilations)
        )
        start, end, extra = (
            select(index < 0, 0, each[maximum(index, 0)]) for each in (pads, pads + rank, extras)
        )
        reach = (tap - 1) * dilation + 1
        room = select(
            transposed, (size - 1) * stride + reach + extra - start - end - 1, size + start + end - reach
        )
        complaint = "X has shape {}, expected one that leaves an output with a kernel of {} and these pads"
        node.require((room >= 0) & (size > 0), complaint, dims, node.numbers("kernel_shape"))
        node.require(
            ~transposed | (dilation == 1), "dilations has {}, expected 1 where transposed is set", dilation
        )
        kinds = (
            Axis.transposed(size, tap, stride, start, room + 1),
            Axis.plain(size, tap, stride, dilation, start, room // stride + 1),
        )
        axes.append(kinds[0].where(transposed, kinds[1]))
    return axes[0], axes[1]


def _listed(node: Node, name: str, count: Value, least: int) -> Pointer:
    """If it is not given, each number is the least."""
    given = node.numbers(name)
    with when(node.has(name)):
        valid = Variable(given.rank == count)
        for _, number in given.each():
            valid.value &= (number >= least) & (number <= _LARGEST)
        node.require(
            valid.value, f"{name} is {{}}, expected {{}} numbers from {least} to {_LARGEST}", given, count
        )
    return given.values.where(node.has(name), Dims.of(*[least] * 4).values)
