"""Attention."""

from ...jit import FLOAT64, Pointer, Value, Variable, lift, select, text, when
from ...kernels.attention.heads import Heads, Job, attend
from ..node import Node, Tensor
from ..shapes import Dims


def attention(node: Node) -> None:
    q, k, v, mask = node.inputs
    heads_first = _layouts(node)
    for tensor in (q, k, v):
        node.require(
            tensor.dims.rank == 4, "{} has shape {}, expected rank 4", text(tensor.name), tensor.dims
        )
    depth, width = q.dims.last, v.dims.last
    sizes = [_sizes(tensor, first) for tensor, first in zip((q, k, v), heads_first, strict=False)]
    (_, _, own_queries), (_, _, own_keys), (_, _, keys) = sizes

    # The scores broadcast as in the graph. Only V's rows must be there in full.
    scores = Dims.of(1, 1, own_queries, own_keys)
    for batches, heads, _ in sizes:
        scores.stretch(Dims.of(batches, heads, 1, 1))
    with when(mask.given):
        complaint = "Mask has shape {}, expected one that broadcasts with {}"
        node.require(scores.stretch(mask.dims), complaint, mask.dims, scores)
    batches, heads, queries = (scores.values[axis] for axis in range(3))

    def dims(port: int, batches: Value, heads: Value, rows: Value, columns: Value) -> Dims:
        return Dims.of(batches, *_swapped_unless(heads_first[port], heads, rows), columns)

    for port, tensor, rows, columns in ((1, k, own_keys, depth), (2, v, scores.last, width)):
        own_batches, own_heads, _ = sizes[port]
        leading = select(own_batches == 1, 1, batches), select(own_heads == 1, 1, heads)
        node.require_shape(tensor, dims(port, *leading, rows, columns))
    y = node.output("Y", dims(3, batches, heads, queries, width))
    node.done_if(~y.present)

    def strided(port: int, data: Pointer, own: Dims) -> Heads:
        batch, second, third, _ = _strides(own)
        return Heads(data, batch, *_swapped_unless(heads_first[port], second, third))

    scale, nan_to_zero = node.number("scale", FLOAT64).to(y.dtype), node.number("nan_to_zero") != 0
    attend(
        node,
        Job(batches, heads, queries, keys, depth, width, scale, nan_to_zero, node.form.rounds),
        strided(0, q.data, q.dims),
        strided(1, k.data, k.dims),
        strided(2, v.data, v.dims),
        Heads(mask.data, *_strides(mask.dims)),
        strided(3, y, dims(3, batches, heads, queries, width)),
    )


def _sizes(tensor: Tensor, heads_first: Value) -> tuple[Value, Value, Value]:
    """Its batches, heads and rows."""
    sizes = tensor.dims.values
    return sizes[0], *_swapped_unless(heads_first, sizes[1], sizes[2])


def _layouts(node: Node) -> list[Value]:
    """Whether the heads come before the rows, in Q, K, V and Y."""
    given, listed = node.has("head_axes"), node.numbers("head_axes")
    axes, valid = [listed.values[port] for port in range(4)], Variable(listed.rank == 4)
    with when(valid.value):
        for axis in axes:
            valid.value &= (axis == 1) | (axis == 2)
    node.require(~given | valid.value, "head_axes is {}, expected 1 or 2 for each of Q, K, V and Y", listed)
    return [select(given, axis == 1, True) for axis in axes]


def _swapped_unless(condition: Value, first: Value, second: Value) -> tuple[Value, Value]:
    return select(condition, first, second), select(condition, second, first)


def _strides(dims: Dims) -> list[Value]:
    """Of the last four axes: 0 for one that is missing or has one element, so that it repeats."""
    strides, extent = [], lift(1)
    for back in range(1, 5):
        size = Variable(1)
        with when(dims.rank >= back):
            size.value = dims.values[dims.rank - back]
        strides.append(select(size.value == 1, 0, extent))
        extent *= size.value
    return strides[::-1]
