"""Attention: a Softmax between two products, grown over its scalings, its mask and its Transposes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import onnx_ir as ir

from ..ops.graphs import by_port, our_operator
from ..ops.schema import ATTENTION
from .analysis.fact import attribute, known, op, permutation
from .analysis.rounding import is_moderate
from .analysis.sizes import fits
from .editor import Editor, Splice, label
from .piece import SCALINGS, Finding, Piece, Refused, check_not_quantised
from .report import Refusal

Order = tuple[int, ...]
"""Which of (batch, head, row, column) each axis of a value is."""

_HEAD_AXES: dict[Order, int] = {(0, 1, 2, 3): 1, (0, 2, 1, 3): 2}
_FOLDABLE = 1e6  # a factor beyond this, or its reciprocal, may be what keeps the scores in range


@dataclass(frozen=True)
class Factor:
    """A value that, reordered and times `factor`, is what a product reads."""

    value: ir.Value
    order: Order
    factor: float = 1.0


@dataclass(frozen=True, kw_only=True)
class Attention(Piece):
    kind: str = "attention"
    operands: tuple[Factor, ...]
    """Q, K and V."""
    mask: ir.Value | None
    scale: float
    nan_to_zero: bool
    order: Order = (0, 1, 2, 3)

    def emit(self, splice: Splice) -> None:
        inputs = dict(zip("QKV", (operand.value for operand in self.operands), strict=True))
        orders = (*(operand.order for operand in self.operands), self.order)
        attributes = {
            "head_axes": [_HEAD_AXES[order] for order in orders],
            "scale": self.scale,
            "nan_to_zero": int(self.nan_to_zero),
            "precision": self.precision,
        }
        results = splice.ours(
            ATTENTION, {**inputs, "Mask": self.mask}, attributes, {"Y": splice.facts[self.output]}
        )
        splice.stand_in(self.output, results["Y"])


@dataclass(frozen=True, kw_only=True)
class Reissue(Piece):
    """One of ours, at another precision."""

    kind: str = "attention"

    def emit(self, splice: Splice) -> None:
        attributes = {name: attr.value for name, attr in self.anchor.attributes.items()} | {
            "precision": self.precision
        }
        results = splice.ours(ATTENTION, by_port(self.anchor), attributes, {"Y": splice.facts[self.output]})
        splice.stand_in(self.output, results["Y"])


def find_attentions(editor: Editor, precision: str) -> Iterator[Finding]:
    for node in editor.nodes():
        if our_operator(node) == ATTENTION and precision != attribute(node, "precision", "full") == "full":
            yield Reissue(anchor=node, x=by_port(node)["Q"], output=node.outputs[0], precision=precision)
        if op(node) != "Softmax":
            continue
        weights = _without_nans(node.outputs[0], editor) or node.outputs[0]
        mixing = editor.sole_reader(weights, ("MatMul",))
        if mixing and mixing.inputs[0] is weights:
            try:
                yield replace(_attention(node, mixing, editor), precision=precision)
            except Refused as reason:
                yield Refusal(label(node), "attention", str(reason))


def _attention(softmax: Any, mixing: Any, editor: Editor) -> Attention:
    facts, output = editor.facts, mixing.outputs[0]
    if facts[output].dtype != ir.DataType.FLOAT:
        raise Refused("it is not float32")
    if attribute(softmax, "axis", -1 if editor.opset >= 13 else 1) not in (-1, 3):
        raise Refused("its Softmax is not over the last of four axes")
    product, scale, mask = _scores(softmax.inputs[0], editor)
    check_not_quantised(mixing.inputs[1], output, editor)
    shapes: Any = [facts[value].shape for value in (*product.inputs, mixing.inputs[1])]
    if any(shape is None or len(shape) != 4 for shape in shapes):
        raise Refused("Q, K and V are not all of rank 4")
    mask_shape = editor.facts[mask].shape
    if mask and (mask_shape is None or len(mask_shape) > 4):
        raise Refused("its mask may have more than four axes")

    q = _source(Factor(product.inputs[0], (0, 1, 2, 3)), editor, scaled=True)
    k = _source(Factor(product.inputs[1], (0, 1, 3, 2)), editor, scaled=True)
    v = _source(Factor(mixing.inputs[1], (0, 1, 2, 3)), editor, scaled=False)
    piece = Attention(
        anchor=softmax,
        x=q.value,
        output=output,
        operands=(q, k, v),
        mask=mask,
        scale=scale * q.factor * k.factor,
        nan_to_zero=mixing.inputs[0] is not softmax.outputs[0],
    )
    after = editor.sole_reader(output, ("Transpose",))
    if after and permutation(after, 4) in _HEAD_AXES:
        return replace(piece, output=after.outputs[0], order=permutation(after, 4))
    return piece


def _without_nans(weights: ir.Value, editor: Editor) -> ir.Value | None:
    """`Where(IsNaN(weights), 0, weights)`, with which PyTorch zeroes a row that is masked whole."""
    readers = {op(node): node for node, _ in weights.uses()}
    if weights.is_graph_output() or len(weights.uses()) != 2 or readers.keys() != {"IsNaN", "Where"}:
        return None
    where, nans = readers["Where"], readers["IsNaN"].outputs[0]
    if editor.sole_reader(nans, ("Where",)) is not where or where.inputs[2] is not weights:
        return None
    return where.outputs[0] if _number(where.inputs[1], editor) == 0 else None


def _scores(value: ir.Value, editor: Editor) -> tuple[Any, float, ir.Value | None]:
    """The product of Q and K, its factor, and the mask that is added to it."""
    add = _absorbable(value, editor, ("Add",))
    for scores, mask in (add.inputs, add.inputs[::-1]) if add else [(value, None)]:
        scaled = _unscaled(Factor(scores, ()), editor) or Factor(scores, ())
        if product := _absorbable(scaled.value, editor, ("MatMul",)):
            return product, scaled.factor, mask
    raise Refused("its scores are not a scaled product plus a mask, or they are needed elsewhere")


def _source(operand: Factor, editor: Editor, scaled: bool) -> Factor:
    """The earliest form of an operand that the kernel can read in place."""
    forms = [operand]
    while earlier := _untransposed(forms[-1], editor) or (scaled and _unscaled(forms[-1], editor)):
        forms.append(earlier)
    for form in reversed(forms):
        if form.order in _HEAD_AXES and 1 / _FOLDABLE < abs(form.factor) < _FOLDABLE:
            return form
    raise Refused("its keys are stored transposed")


def _unscaled(operand: Factor, editor: Editor) -> Factor | None:
    node, facts = _absorbable(operand.value, editor, SCALINGS), editor.facts
    if not node:
        return None
    for value, factor in [node.inputs] if op(node) == "Div" else (node.inputs, node.inputs[::-1]):
        number, same_shape = _number(factor, editor), facts[value].shape == facts[operand.value].shape
        if number and same_shape and is_moderate(number):
            return Factor(
                value, operand.order, operand.factor * (1 / number if op(node) == "Div" else number)
            )
    return None


def _untransposed(operand: Factor, editor: Editor) -> Factor | None:
    """Behind a Transpose, or behind one of the last two axes for which the leading ones were flattened."""
    if node := editor.producer(operand.value, ("Transpose",)):
        value, axes = node.inputs[0], permutation(node, 4)
    else:
        unflatten = editor.producer(operand.value, ("Reshape",))
        swap = unflatten and editor.producer(unflatten.inputs[0], ("Transpose",))
        flatten = swap and editor.producer(swap.inputs[0], ("Reshape",))
        if not flatten or not swap or attribute(swap, "perm") not in ([0, 2, 1], (0, 2, 1)):
            return None
        value, axes = flatten.inputs[0], (0, 1, 3, 2)
        before, flat, after = (editor.facts[v].shape or () for v in (value, swap.inputs[0], operand.value))
        if len(before) != 4 or flat[1:] != before[2:] or after != tuple(before[axis] for axis in axes):
            return None
    return Factor(known(value), tuple(operand.order[axes.index(axis)] for axis in range(4)), operand.factor)


def _absorbable(value: ir.Value, editor: Editor, ops: tuple[str, ...]) -> Any:
    """The producer, if nothing else needs its result."""
    return editor.producer(value, ops) if len(value.uses()) == 1 and not value.is_graph_output() else None


def _number(value: ir.Value | None, editor: Editor) -> float | None:
    fact = editor.facts[value]
    return fact.fill if isinstance(fact.fill, int | float) and fits(fact.shape, (1,) * 4) else None
