"""Attention as one node: ONNX's own, and onnxruntime's Attention and MultiHeadAttention.

Each is written anew as ours, with standard nodes around it for its projection, its cache and its masks.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

import onnx_ir as ir

from ...ops.bodies.builder import Body
from ...ops.schema import ATTENTION, LOWEST
from ..analysis.fact import Fact, attribute, known
from ..analysis.sizes import ratio, unknown
from ..editor import Editor, Splice
from ..piece import Piece, Refused
from .scores import Change, Formula

_OLDEST_OPSET = 11  # for Range

Values = Sequence[ir.Value | None]


@dataclass(frozen=True, kw_only=True)
class Fused(Piece):
    kind: str = "attention"
    project: Callable[[Body], Sequence[ir.Value]]
    """Gives Q, K and V: each `[batch, row, heads * size]`, or else `[batch, head, row, size]`."""
    ranks: tuple[int, ...]
    heads: tuple[int, int]
    """Of Q, and of K and V. If all come in heads, only the ratio counts."""
    sizes: tuple[int, int]
    """Of a head of Q and K, and of V. -1 if it is not known."""
    scale: float
    past: Values = ()
    present: Values = ()
    bias: ir.Value | None = None
    padding: Callable[[Body, ir.Value], ir.Value] | None = None
    """Gives a mask of floats to add, or of flags to keep, from the positions of the keys."""
    is_causal: bool = False
    removed: float = LOWEST
    """The score of a key that a flag or causality removes."""
    softcap: float = 0.0

    def emit(self, splice: Splice) -> None:
        body, counts = (
            Body(splice.editor.opset, ir.DataType.FLOAT),
            (self.heads[0], self.heads[1], self.heads[1]),
        )
        sizes = (self.sizes[0], *self.sizes)
        q, k, v = (
            value if rank == 4 else body.Reshape(value, [0, 0, count, size])
            for value, rank, count, size in zip(self.project(body), self.ranks, counts, sizes, strict=True)
        )
        axes = [1 if rank == 4 else 2 for rank in (*self.ranks, self.ranks[0])]
        if any(self.past) or any(self.present):
            k, v = (it if axes[1] == 1 else body.Transpose(it, perm=[0, 2, 1, 3]) for it in (k, v))
            k, v = (body.Concat(*filter(None, pair), axis=2) for pair in zip(self.past, (k, v), strict=True))
            axes[1:3] = 1, 1
        changes = self._changes(body, q, k, axes)
        splice.adopt(body, [q, k, v, *(value for change in changes for value in change.operands)])
        formula = Formula(splice, self.scale, self.softcap)
        for change in changes:
            formula.apply(change)
        attributes = formula.attributes | {
            "head_axes": tuple(axes),
            "group": self.heads[0] // self.heads[1],
            "masked_to_zero": int(self.removed == -math.inf),
            "precision": self.precision,
        }
        result = Fact(ir.DataType.FLOAT, tuple(unknown() for _ in range(4)))
        y = splice.ours(ATTENTION, {"Q": q, "K": k, "V": v, **formula.inputs()}, attributes, {"Y": result})[
            "Y"
        ]
        width = self.heads[0] * self.sizes[1] if self.sizes[1] > 0 else -1
        y = y if self.ranks[0] == 4 else splice.standard("Reshape", y, splice.constant("rows", [0, 0, width]))
        for old, new in zip((self.output, *self.present), (y, k, v), strict=False):
            if old:
                splice.stand_in(old, new)

    def _changes(self, body: Body, q: ir.Value, k: ir.Value, axes: Sequence[int]) -> list[Change]:
        def length(value: ir.Value, axis: int) -> ir.Value:
            return body.Gather(body.Shape(value), axis)

        keys, removed = body.Range(0, length(k, 3 - axes[1]), 1), body.value(self.removed)
        changes = [Change("add", (self.bias,))] if self.bias else []
        if self.padding and self.removed == -math.inf:
            changes.append(Change("keep", (self.padding(body, keys), removed)))
        elif self.padding:
            changes.append(Change("add", (self.padding(body, keys),)))
        if self.is_causal:
            queries = body.Range(1, body.Add(length(q, 3 - axes[0]), 1), 1)
            queries = body.Add(queries, length(self.past[0], 2)) if self.past and self.past[0] else queries
            changes.append(Change("keep", (body.Less(keys, body.Reshape(queries, [-1, 1])), removed)))
        return changes


def _standard(node: ir.Node, editor: Editor) -> Fused:
    idle = {"softmax_precision": 1, "left_window_size": -1, "right_window_size": -1}
    names = {"scale", "softcap", "is_causal", "q_num_heads", "kv_num_heads", "qk_matmul_output_mode"}
    q, k, v, mask, *past = _ports(node, editor, range(6), 3, names, idle)
    shapes = [editor.facts[value].shape or () for value in (q, k, v)]
    if len(shapes[0]) == 4:
        heads = (
            _fixed(ratio(shapes[0][1], (*shapes[1], 0, 0)[1]), "number of queries' heads for each of K's"),
            1,
        )
    else:
        heads = attribute(node, "q_num_heads", 0), attribute(node, "kv_num_heads", 0)
    is_flags = editor.facts[mask].dtype == ir.DataType.BOOL
    return replace(
        _from_inputs(node, (q, k, v), heads, editor),
        past=past,
        present=_outputs(node, 3)[1:],
        bias=None if is_flags else mask,
        padding=(lambda body, keys: known(mask)) if is_flags else None,
        is_causal=bool(attribute(node, "is_causal")),
        removed=-math.inf,
        softcap=max(attribute(node, "softcap", 0.0), 0.0),
    )


def _multi_head(node: ir.Node, editor: Editor) -> Fused:
    names = {"num_heads", "scale", "mask_filter_value", "unidirectional"}
    q, k, v, bias, mask, added, *past = _ports(node, editor, range(8), 3, names, {})
    piece = _from_inputs(node, (q, k, v), (attribute(node, "num_heads", 0),) * 2, editor)
    if piece.ranks[0] != 3 or (piece.ranks[1] == 4 and (any(past) or any(_outputs(node, 3)[1:]))):
        raise Refused("its keys come in heads, and it has a cache as well")
    widths = [piece.heads[0] * size for size in (piece.sizes[0], *piece.sizes)]
    if bias and min(widths) < 0:
        raise Refused("its widths are not fixed")

    def project(body: Body) -> list[ir.Value]:
        parts = zip(
            piece.project(body), body.split(bias, widths) if bias else [None] * 3, piece.ranks, strict=True
        )
        return [body.Add(value, part) if part and rank == 3 else value for value, part, rank in parts]

    cached = replace(piece, project=project, past=past, present=_outputs(node, 3)[1:])
    return _with_masks(cached, mask, added, editor)


def _projecting(node: ir.Node, editor: Editor) -> Fused:
    if any([*node.inputs, *[None] * 4][4:5]) or any(_outputs(node, 2)[1:]):
        raise Refused("its keys and values share one cache, which ours would have to copy twice")
    names = {"num_heads", "scale", "mask_filter_value", "unidirectional", "qkv_hidden_sizes"}
    idle = {"do_rotary": 0, "past_present_share_buffer": 0, "rotary_embedding_dim": 0}
    x, weights, bias, mask, _, added = _ports(node, editor, (0, 1, 2, 3, 5), 1, names, idle)
    columns, heads = (
        _fixed((editor.facts[weights].shape or [None])[-1], "width"),
        attribute(node, "num_heads", 0),
    )
    widths = attribute(node, "qkv_hidden_sizes") or [columns // 3] * 3
    if heads < 1 or len(widths) != 3 or min(widths) < heads or len(editor.facts[x].shape or ()) != 3:
        raise Refused("its sizes do not fit together")

    def project(body: Body) -> Sequence[ir.Value]:
        product = body.MatMul(x, weights)
        return body.split(body.Add(product, bias) if bias else product, widths)

    piece = Fused(
        anchor=node,
        x=known(x),
        output=node.outputs[0],
        project=project,
        ranks=(3, 3, 3),
        heads=(heads, heads),
        sizes=(widths[0] // heads, widths[2] // heads),
        scale=attribute(node, "scale") or (widths[0] // heads) ** -0.5,
    )
    return _with_masks(piece, mask, added, editor)


def _from_inputs(node: ir.Node, qkv: Values, heads: tuple[int, int], editor: Editor) -> Fused:
    shapes = [editor.facts[value].shape or () for value in qkv]
    ranks = tuple(map(len, shapes))
    if not set(ranks) <= {3, 4} or ranks[1] != ranks[2] or ranks[0] > ranks[1]:
        raise Refused("Q, K and V are packed together, or their ranks are not known")
    if min(heads) < 1 or heads[0] % heads[1]:
        raise Refused("its numbers of heads do not fit together")
    q, k, v = (
        shape[-1] // (count if len(shape) == 3 else 1) if isinstance(shape[-1], int) else -1
        for shape, count in zip(shapes, (heads[0], heads[1], heads[1]), strict=True)
    )
    return Fused(
        anchor=node,
        x=known(qkv[0]),
        output=node.outputs[0],
        project=lambda body: list(map(known, qkv)),
        ranks=ranks,
        heads=heads,
        sizes=(max(q, k), v),
        scale=attribute(node, "scale")
        or _fixed(max(q, k) if max(q, k) > 0 else None, "size of a head") ** -0.5,
    )


def _with_masks(piece: Fused, mask: ir.Value | None, added: ir.Value | None, editor: Editor) -> Fused:
    """onnxruntime's two operators add a number, by default -10,000, to the score of a padded key."""
    shape, penalty = editor.facts[mask].shape or (), attribute(piece.anchor, "mask_filter_value", -10_000.0)
    if mask and (len(shape) not in (1, 2, 3) or shape[1:] == (1,)):
        raise Refused("its mask is not one of lengths, or of flags for all keys")

    def padding(body: Body, keys: ir.Value) -> ir.Value:
        given, batch = body.Cast(mask, to=int(ir.DataType.INT64)), body.dims(piece.x, 0, 1)
        if len(shape) > 1:
            kept = body.Greater(
                body.Reshape(given, body.Concat(batch, [1, -1], body.dims(given, -1), axis=0)), 0
            )
            return body.Where(kept, 0.0, penalty)
        # Where each text ends. Exactly twice as many numbers also say where it starts.
        ends, starts = (
            body.Reshape(it, [-1, 1, 1, 1])
            for it in (body.Slice(given, [0], batch), body.Slice(given, body.Neg(batch), body.Shape(given)))
        )
        starts = body.Where(body.Equal(body.Shape(given), body.Add(batch, batch)), starts, 0)
        return body.Where(body.And(body.Less(keys, ends), body.Not(body.Less(keys, starts))), 0.0, penalty)

    is_causal = bool(attribute(piece.anchor, "unidirectional"))
    return replace(piece, bias=added, padding=padding if mask else None, is_causal=is_causal)


def _ports(
    node: ir.Node,
    editor: Editor,
    inputs: Collection[int],
    outputs: int,
    names: Collection[str],
    idle: dict[str, int],
) -> list[ir.Value | None]:
    """Its inputs, if it uses only those, that many outputs, and the attributes that are named or idle."""
    if editor.facts[node.outputs[0]].dtype != ir.DataType.FLOAT:
        raise Refused("it is not float32")
    if editor.opset < _OLDEST_OPSET:
        raise Refused(f"its masks need opset {_OLDEST_OPSET}")
    for name, attr in node.attributes.items():
        if name not in names and idle.get(name) != attr.value:
            raise Refused(f"it sets {name}, which our operator lacks")
    if unread := [index for index, value in enumerate(node.inputs) if value and index not in inputs]:
        raise Refused(f"it has input {unread[0]}, which our operator lacks")
    if any(_outputs(node, len(node.outputs))[outputs:]):
        raise Refused("its scores are needed elsewhere")
    return [*node.inputs, *[None] * max(inputs)][: max(inputs) + 1]


def _outputs(node: ir.Node, count: int) -> list[ir.Value | None]:
    """None for one that nothing needs."""
    needed = [value if value.uses() or value.is_graph_output() else None for value in node.outputs]
    return [*needed, *[None] * count][:count]


def _fixed(size: object, what: str) -> int:
    if not isinstance(size, int):
        raise Refused(f"its {what} is not fixed")
    return size


READERS: dict[str, Callable[[ir.Node, Editor], Piece | None]] = {
    "Attention": _standard,
    "com.microsoft.Attention": _projecting,
    "com.microsoft.MultiHeadAttention": _multi_head,
}
