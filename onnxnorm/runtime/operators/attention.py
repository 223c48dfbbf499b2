"""Attention, and the operator that says which keys it will read."""

from functools import reduce
from math import inf

from ...jit import (
    FLOAT32,
    FLOAT64,
    INT8,
    Pointer,
    Value,
    Variable,
    lift,
    loop,
    maximum,
    parallel,
    select,
    text,
    when,
)
from ...kernels.attention.attended import flag_keys
from ...kernels.attention.heads import Heads, Job, attend, locate, terms_at
from ...kernels.attention.scores import Scoring, Terms
from ...kernels.resources import THREADED_ELEMENTS
from ..node import Node, Tensor
from ..shapes import Dims
from .flags import plane_flags
from .layouts import strides_of, swapped


def attention(node: Node) -> None:
    (q, k, v), terms = node.inputs[:3], _terms(node)
    swaps, group = _swaps(node), node.number("group")
    node.require(group >= 1, "group is {}, expected at least 1", group)
    rank = select(swaps[0] | swaps[1] | swaps[2] | swaps[3], 4, maximum(q.dims.rank, 3))
    for tensor in (q, k, v):
        complaint = "{} has shape {}, expected rank {}"
        node.require(tensor.dims.rank == rank, complaint, text(tensor.name), tensor.dims, rank)
    of_q, of_k, of_v = (swapped(tensor.dims, swap) for tensor, swap in zip((q, k, v), swaps, strict=False))
    depth, width, keys = of_q.last, of_v.last, of_v.leading.last

    # The scores broadcast as in the graph. Only V's rows must be there in full.
    scores = of_q.with_last(of_k.leading.last)
    for tensor, own in ((k, of_k), (v, of_v)):
        stretched = own.copy()
        stretched.values[rank - 3] *= group
        stretched.values[rank - 2] = stretched.values[rank - 1] = 1
        complaint = "{} has shape {}, expected heads that, times {}, broadcast with those of {}"
        node.require(scores.stretch(stretched), complaint, text(tensor.name), tensor.dims, group, scores)
    _stretch(node, scores, terms)
    node.require_shape(k, k.dims.with_last(depth))
    node.require_shape(v, swapped(of_v.leading.with_last(scores.last).followed_by(width), swaps[2]))
    of_y = swapped(scores.with_last(width), swaps[3])
    y = node.output("Y", of_y)
    node.done_if(~y.present)

    heads, queries = scores.leading.leading.product(), scores.leading.last
    wanted = plane_flags(node, node["Rows"], heads, queries), plane_flags(node, node["Keys"], heads, keys)
    scale, softcap = (node.number(name, FLOAT64).to(y.dtype) for name in ("scale", "softcap"))
    zeroes = (node.number(name) != 0 for name in ("nan_to_zero", "masked_to_zero"))
    scoring = Scoring(scale, softcap, _floor(node), *zeroes)
    attend(
        node,
        Job(scores.values, rank - 2, queries, keys, depth, width, scoring, node.form.rounds, *wanted),
        (_strided(q, rank, swaps[0]), _strided(k, rank, swaps[1], group), _strided(v, rank, swaps[2], group)),
        [_strided(term, rank) for term in terms],
        Heads(y, strides_of(of_y, swaps[3], rank), lift(1)),
    )
    complaint = "Rows has shape {}, expected no more rows than the batch, as Y has its heads after its rows"
    is_by_head = wanted[0].start.present & swaps[3] & (scores.values[0] % wanted[0].samples != 0)
    node.require(~is_by_head, complaint, node["Rows"].dims)
    planes = select(swaps[3], scores.values[0], heads) // wanted[0].samples
    wanted[0].clear_others(node, y, of_y.product(), planes)


def attended_keys(node: Node) -> None:
    wanted, terms, closed = node["Queries"], _terms(node), node.number("closed") != 0
    node.require(wanted.dims.rank == 2, "Queries has shape {}, expected rank 2", wanted.dims)
    samples, queries = wanted.dims.values[0], wanted.dims.last
    rank = reduce(maximum, (term.dims.rank for term in terms), lift(3))
    scores = Dims.blank(rank)
    for axis in loop(rank):
        scores.values[axis] = select((axis == rank - 2) | closed & (axis == rank - 1), queries, 1)
    _stretch(node, scores, terms)
    keys, is_shared = scores.last, scores.values[0] == 1
    out = node.output("Keys", Dims.of(samples, keys)).view(INT8)
    node.done_if(~out.present)
    fits = (is_shared | (scores.values[0] % samples == 0)) & (scores.leading.last == queries)
    complaint = "Queries has shape {}, expected one that fits scores of shape {}"
    node.require(fits & (~closed | (keys == queries)), complaint, wanted.dims, scores)

    heads = scores.leading.leading.product() // select(is_shared, 1, samples)
    scoring = Scoring(lift(1, FLOAT32), lift(0, FLOAT32), _floor(node), lift(False), lift(False))
    strided, margin = [_strided(term, rank) for term in terms], node.number("margin", FLOAT64).to(FLOAT32)
    for sample in parallel(node.pool, samples, scores.product() >= THREADED_ELEMENTS):

        def terms_of(head: Value, sample: Value = sample) -> Terms:
            place = locate(scores.values, rank - 2, select(is_shared, 0, sample) * heads + head)
            return terms_at(strided, place, rank - 2, lift(False), scoring)

        own = wanted.data.view(INT8) + sample * queries
        flag_keys(node, out + sample * keys, keys, own, queries, heads, terms_of, margin, closed)


def _terms(node: Node) -> list[Tensor]:
    mask, bias, keep, fill = (node[port] for port in ("Mask", "Bias", "Keep", "Fill"))
    node.require(keep.given == fill.given, "only one of Keep and Fill is given, expected both")
    return [mask, bias, keep._replace(data=keep.data.view(INT8)), fill]


def _stretch(node: Node, scores: Dims, terms: list[Tensor]) -> None:
    for term in terms:
        with when(term.given):
            complaint = "{} has shape {}, expected one that broadcasts with {}"
            node.require(scores.stretch(term.dims), complaint, text(term.name), term.dims, scores)


def _floor(node: Node) -> Value:
    return select(node.has("floor"), node.number("floor", FLOAT64).to(FLOAT32), -inf)


def _strided(tensor: Tensor, rank: Value, swap: Value | bool = False, shared: Value | int = 1) -> Heads:
    data = tensor.data.where(tensor.given, Pointer(None))
    return Heads(data, strides_of(tensor.dims, lift(swap), rank), lift(shared))


def _swaps(node: Node) -> list[Value]:
    """Whether the rows come before the heads, in Q, K, V and Y."""
    given, listed = node.has("head_axes"), node.numbers("head_axes")
    axes, valid = [listed.values[port] for port in range(4)], Variable(listed.rank == 4)
    with when(valid.value):
        for axis in axes:
            valid.value &= (axis == 1) | (axis == 2)
    node.require(~given | valid.value, "head_axes is {}, expected 1 or 2 for each of Q, K, V and Y", listed)
    return [select(given, axis == 2, False) for axis in axes]
