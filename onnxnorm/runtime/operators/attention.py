"""Attention."""

from math import inf

from ...jit import FLOAT64, INT8, Pointer, Value, Variable, lift, maximum, select, text, when
from ...kernels.attention.heads import Heads, Job, attend
from ...kernels.attention.scores import Scoring
from ..node import Node, Tensor
from .layouts import strides_of, swapped


def attention(node: Node) -> None:
    q, k, v, *terms = node.inputs
    swaps, group = _swaps(node), node.number("group")
    node.require(group >= 1, "group is {}, expected at least 1", group)
    node.require(
        node["Keep"].given == node["Fill"].given, "only one of Keep and Fill is given, expected both"
    )
    rank = select(swaps[0] | swaps[1] | swaps[2] | swaps[3], 4, maximum(q.dims.rank, 3))
    for tensor in (q, k, v):
        complaint = "{} has shape {}, expected rank {}"
        node.require(tensor.dims.rank == rank, complaint, text(tensor.name), tensor.dims, rank)
    of_q, of_k, of_v = (swapped(tensor.dims, swap) for tensor, swap in zip((q, k, v), swaps, strict=False))
    depth, width, keys = of_q.last, of_v.last, of_v.leading.last

    # The scores broadcast as in the graph. Only V's rows must be there in full.
    scores = of_q.with_last(of_k.leading.last)
    for tensor, own in ((k, of_k), (v, of_v)):
        heads = own.copy()
        heads.values[rank - 3] *= group
        heads.values[rank - 2] = heads.values[rank - 1] = 1
        complaint = "{} has shape {}, expected heads that, times {}, broadcast with those of {}"
        node.require(scores.stretch(heads), complaint, text(tensor.name), tensor.dims, group, scores)
    for term in terms:
        with when(term.given):
            complaint = "{} has shape {}, expected one that broadcasts with {}"
            node.require(scores.stretch(term.dims), complaint, text(term.name), term.dims, scores)
    node.require_shape(k, k.dims.with_last(depth))
    node.require_shape(v, swapped(of_v.leading.with_last(scores.last).followed_by(width), swaps[2]))
    of_y = swapped(scores.with_last(width), swaps[3])
    y = node.output("Y", of_y)
    node.done_if(~y.present)

    def strided(tensor: Tensor, swap: Value, shared: Value | int = 1) -> Heads:
        data = tensor.data.where(tensor.given, Pointer(None))
        return Heads(data, strides_of(tensor.dims, swap, rank), lift(shared))

    scale, softcap, floor = (node.number(name, FLOAT64).to(y.dtype) for name in ("scale", "softcap", "floor"))
    zeroes = (node.number(name) != 0 for name in ("nan_to_zero", "masked_to_zero"))
    scoring = Scoring(scale, softcap, select(node.has("floor"), floor, -inf), *zeroes)
    terms[2] = terms[2]._replace(data=terms[2].data.view(INT8))
    attend(
        node,
        Job(scores.values, rank - 2, scores.leading.last, keys, depth, width, scoring, node.form.rounds),
        (strided(q, swaps[0]), strided(k, swaps[1], group), strided(v, swaps[2], group)),
        [strided(term, lift(False)) for term in terms],
        Heads(y, strides_of(of_y, swaps[3], rank), lift(1)),
    )


def _swaps(node: Node) -> list[Value]:
    """Whether the rows come before the heads, in Q, K, V and Y."""
    given, listed = node.has("head_axes"), node.numbers("head_axes")
    axes, valid = [listed.values[port] for port in range(4)], Variable(listed.rank == 4)
    with when(valid.value):
        for axis in axes:
            valid.value &= (axis == 1) | (axis == 2)
    node.require(~given | valid.value, "head_axes is {}, expected 1 or 2 for each of Q, K, V and Y", listed)
    return [select(given, axis == 2, False) for axis in axes]
