"""Attention."""

from ...jit import Pointer, Value, Variable, lift, select, text, when
from ...kernels.attention import Attention, Heads, attend
from ..node import Node, Tensor
from ..shapes import Dims


def attention(node: Node) -> None:
    q, k, v, mask = node.inputs
    heads_first = _layouts(node)
    for tensor in (q, k, v):
        node.require(
            tensor.dims.rank == 4, "{} has shape {}, expected rank 4", text(tensor.name), tensor.dims
        )
    batches, depth, width = q.dims.values[0], q.dims.last, v.dims.last
    heads, queries = _swapped_unless(heads_first[0], q.dims.values[1], q.dims.values[2])
    keys = select(heads_first[1], k.dims.values[2], k.dims.values[1])

    def dims(port: int, rows: Value, columns: Value) -> Dims:
        return Dims.of(batches, *_swapped_unless(heads_first[port], heads, rows), columns)

    def strided(port: int, data: Pointer, rows: Value, columns: Value) -> Heads:
        first = heads_first[port]
        return Heads(
            data, heads * rows * columns, select(first, rows, 1) * columns, select(first, 1, heads) * columns
        )

    node.require_shape(k, dims(1, keys, depth))
    node.require_shape(v, dims(2, keys, width))
    spread = _broadcast(node, mask, [batches, heads, queries, keys])
    y = node.output("Y", dims(3, queries, width))
    node.done_if(~y.present)
    scale, nan_to_zero = node.number("scale", "float64").to(y.dtype), node.number("nan_to_zero") != 0
    attend(
        node,
        Attention(batches, heads, queries, keys, depth, width, scale, mask.given, nan_to_zero),
        strided(0, q.data, queries, depth),
        strided(1, k.data, keys, depth),
        strided(2, v.data, keys, width),
        spread,
        strided(3, y, queries, width),
    )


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


def _broadcast(node: Node, mask: Tensor, scores: list[Value]) -> Heads:
    strides, extent, fits = [], lift(1), mask.dims.rank <= 4
    for back, expected in enumerate(reversed(scores), 1):
        size = Variable(1)
        with when(mask.dims.rank >= back):
            size.value = mask.dims.values[mask.dims.rank - back]
        fits &= (size.value == 1) | (size.value == expected)
        strides.append(select(size.value == 1, 0, extent))
        extent *= size.value
    node.require(fits, "Mask has shape {}, expected one that broadcasts to {}", mask.dims, Dims.of(*scores))
    return Heads(mask.data, *reversed(strides))
