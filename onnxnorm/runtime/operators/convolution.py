"""Convolution."""

from ...jit import FLOAT32, FLOAT64, Pointer, Value, Variable, branch, lift, maximum, select, when
from ...kernels.convolution.convolve import Job, convolve
from ...kernels.convolution.direct import direct_sums
from ...kernels.convolution.geometry import Axis, Tiling, flattened, plan_for
from ...kernels.convolution.images import Activation, Image, Prologue, Result, activate
from ...kernels.convolution.winograd import winograd_sums
from ...kernels.products.micro import micro_kernel
from ...ops.formats import PANELS
from ...ops.schema import AFFINE, CHANNELS_LAST, SNAKE
from ..node import Node, Tensor
from ..shapes import Dims
from .broadcasting import add, joint_dims
from .weights import packed_weights

_LARGEST = 1 << 20  # of a kernel's size, a stride, a dilation or a pad


def convolution(node: Node) -> None:
    x, residual, weights = node["X"], node["Residual"], packed_weights(node, node.form.weights or PANELS)
    x_last, y_last = (node.number(name) != 0 for name in CHANNELS_LAST.values())
    window = node.numbers("kernel_shape")
    is_known = node.has("kernel_shape") & ((window.rank == 1) | (window.rank == 2))
    node.require(is_known, "kernel_shape is {}, expected one or two sizes", window)
    node.require(x.dims.rank == window.rank + 2, "X has shape {}, expected rank {}", x.dims, window.rank + 2)
    down, across = _axes(node, x.dims, x.dims.values + select(x_last, 1, 2), window.rank)
    samples, channels = x.dims.values[0], x.dims.values[select(x_last, window.rank + 1, 1)]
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
    for first, second in (AFFINE, SNAKE):
        complaint = f"one of {first} and {second} is given, expected both or neither"
        node.require(node[first].given == node[second].given, complaint)
    for name in (*AFFINE, *SNAKE):
        node.require_shape(node[name], Dims.of(channels))

    dims = Dims.of(samples, weights.columns, weights.columns, weights.columns)._replace(rank=x.dims.rank)
    sizes = dims.values + select(y_last, 1, 2)
    sizes[0], sizes[window.rank - 1] = down.length, across.length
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
    image = Image.of(own, down.length * across.length, weights.columns, y_last)
    result = Result(image, node["B"].data, residual.data.where(~apart, Pointer(None)), early, is_first)
    source = Image.of(x.data, down.size * across.size, channels, x_last)
    prologue = Prologue(before, *(node[name].data for name in (*AFFINE, *SNAKE)))
    job = Job(source, samples, channels, flattened(down, across), prologue, weights.w, result)
    _run(node, job, weights.factors)
    with when(apart):
        add(y, joint, Tensor("Y", own, dims), residual)
        activate(y, select(is_first, joint.product(), 0), after)


def _run(node: Node, job: Job, factors: Pointer | None) -> None:
    """The direct sum reads whole rows of W as they are stored, and a transposed convolution needs some."""
    kernel, is_plain = micro_kernel((node.form.weights or PANELS).products), node.number("transposed") == 0
    if kernel.rounds:
        node.require(is_plain, "transposed is set, expected float32 weights for it")
    plan = lift(0) if kernel.rounds else plan_for(*job.axes, job.channels, job.filters)
    tiling = Tiling.of(*job.axes, plan, job.filters)
    for is_direct in [kernel.rounds] if node.form.rounds else branch(is_plain & (plan == 0)):
        method = direct_sums(kernel, factors) if is_direct else winograd_sums(tiling, node.form.rounds)
        convolve(node, job, tiling, method)


def _axes(node: Node, dims: Dims, sizes: Pointer, rank: Value) -> tuple[Axis, Axis]:
    """A signal is an image of one row."""
    taps, strides, dilations = (
        _listed(node, name, rank, 1) for name in ("kernel_shape", "strides", "dilations")
    )
    pads, extras = _listed(node, "pads", 2 * rank, 0), _listed(node, "output_padding", rank, 0)
    transposed, axes = node.number("transposed") != 0, []
    for index in (rank - 2, rank - 1):
        size, tap, stride, dilation = (
            select(index < 0, 1, each[maximum(index, 0)]) for each in (sizes, taps, strides, dilations)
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
