"""Q, K and V: what the two products read, and the earliest form of each that the kernel can read in place."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import onnx_ir as ir

from ..analysis.fact import RESHAPES, attribute, known, op, permutation
from ..analysis.rounding import is_moderate
from ..analysis.sizes import Shape, fits
from ..editor import MAX_CHAIN, Editor

Order = tuple[int, ...]
"""Which of (..., head, row, column) each axis of a value is."""

PRODUCTS = ("MatMul", "Einsum", "com.microsoft.FusedMatMul")
_ROWS_FIRST = (0, 2, 1, 3)
_FOLDABLE = 1e6  # a factor beyond this, or its reciprocal, may be what keeps the scores in range


@dataclass(frozen=True)
class Factor:
    """A value that is what a product reads, once it is reordered, scaled and its heads are repeated."""

    value: ir.Value
    order: Order
    scale: float = 1.0
    group: int = 1
    frame: Shape | None = None
    """Its sizes up to the heads, if Reshapes lie between it and the product."""

    def turned(self) -> Factor:
        """With rows for columns."""
        last = len(self.order) - 1
        return replace(self, order=tuple({last: last - 1, last - 1: last}.get(it, it) for it in self.order))

    def shape(self, editor: Editor) -> Shape:
        own = known(editor.facts[self.value].shape)
        *batch, heads, rows, columns = (own[self.order.index(axis)] for axis in range(len(own)))
        return (*batch, heads * self.group, rows, columns)


def head_axis(order: Order) -> int | None:
    """As the operator's attribute has it, if the kernel can read that order."""
    return 1 if order == tuple(range(len(order))) else 2 if order == _ROWS_FIRST else None


class Product(NamedTuple):
    """`left @ right * scale`, whose result lies in `order`."""

    left: Factor
    right: Factor
    order: Order
    scale: float = 1.0


def product_of(node: ir.Node, editor: Editor, left: ir.Value | None = None) -> Product | None:
    """If `left` is given, it must be that side, as it lies. If not, the result lies so."""
    ranks = {len(editor.facts[value].shape or ()) for value in (*node.inputs, *node.outputs)}
    if len(node.inputs) != 2 or len(ranks) != 1 or (rank := ranks.pop()) < 3:
        return None
    if op(node) == "Einsum":
        return _einsum(node, rank, left)
    a, b = (Factor(known(value), tuple(range(rank))) for value in node.inputs)
    if attribute(node, "transBatchA") or attribute(node, "transBatchB"):
        return None
    if left and (a.value is not left or attribute(node, "transA")):
        return None
    a, b = (it.turned() if attribute(node, name) else it for it, name in ((a, "transA"), (b, "transB")))
    return Product(a, b, tuple(range(rank)), attribute(node, "alpha", 1.0))


def _einsum(node: ir.Node, rank: int, left: ir.Value | None) -> Product | None:
    spellings = attribute(node, "equation").replace(" ", "").replace("->", ",").split(",")
    spellings = [it.replace("...", "0123456789"[: rank - len(it) + 3]) for it in spellings]
    if len(spellings) != 3 or any(len(set(each)) != rank for each in spellings):
        return None
    *sides, result = spellings
    for (a, of_a), (b, of_b) in ((pairs := list(zip(node.inputs, sides, strict=True))), pairs[::-1]):
        summed, column = "".join(set(of_a) - set(result)), "".join(set(result) - set(of_a))
        *batch, row, _ = of_a if left else result
        wanted = ([*batch, row, summed], [*batch, summed, column], [*batch, row, column])
        if left in (None, a) and all(
            set(it) == set(own) for it, own in zip(wanted, (of_a, of_b, result), strict=True)
        ):
            first, second, last = (
                tuple(map(it.index, own)) for it, own in zip(wanted, (of_a, of_b, result), strict=True)
            )
            if (first if left else last) == tuple(range(rank)):
                return Product(Factor(known(a), first), Factor(known(b), second), last)
    return None


def forms(factor: Factor, editor: Editor, scaled: bool) -> list[Factor]:
    """From the earliest to itself."""
    found = [factor]
    for _ in range(2 * MAX_CHAIN):
        if (earlier := next(_earlier(found[-1], editor, scaled), None)) is None:
            break
        found.append(earlier)
    return [form for form in reversed(found) if 1 / _FOLDABLE < abs(form.scale) < _FOLDABLE]


def _earlier(factor: Factor, editor: Editor, scaled: bool) -> Iterator[Factor]:
    value, order = factor.value, factor.order
    if node := editor.producer(value, ("Transpose",)):
        axes = permutation(node, len(order))
        yield replace(
            factor,
            value=known(node.inputs[0]),
            order=tuple(order[axes.index(it)] for it in range(len(order))),
        )
    if scaled and len(value.uses()) == 1 and (step := unscaled(value, editor)):
        yield replace(factor, value=step[0], scale=factor.scale * step[1])
    if factor.group == 1 and (repeated := _unrepeated(value, order.index(len(order) - 3), editor)):
        yield replace(factor, value=repeated[0], group=repeated[1])
    if factor.group == 1 and (node := editor.producer(value, RESHAPES)):
        before, after = (editor.facts[each].shape or () for each in (node.inputs[0], value))
        rank, shift = len(before), len(before) - len(after)
        if rank >= 3 and before[-2:] == after[-2:] and order[:-2] == tuple(range(len(order) - 2)):
            moved = (*range(rank - 2), *(axis + shift for axis in order[-2:]))
            yield replace(factor, value=known(node.inputs[0]), order=moved, frame=before[:-2])


def _unrepeated(value: ir.Value, axis: int, editor: Editor) -> tuple[ir.Value, int] | None:
    """The value of which each head comes several times in a row, and how often."""
    merge = editor.producer(value, RESHAPES)
    spread = merge and editor.producer(merge.inputs[0], ("Expand", "Tile"))
    if not spread:
        return None
    narrow, wide, shape = (editor.facts[v].shape or () for v in (spread.inputs[0], spread.outputs[0], value))
    if len(wide) != len(shape) + 1 or not isinstance(group := wide[axis + 1], int) or group < 1:
        return None
    before, heads, after = shape[:axis], wide[axis], shape[axis + 1 :]
    if (narrow, wide) != ((*before, heads, 1, *after), (*before, heads, group, *after)):
        return None
    sources = editor.upstream(known(spread.inputs[0]))
    source = next((each for each in sources if editor.facts[each].shape == (*before, heads, *after)), None)
    return (source, group) if source else None


def unscaled(value: ir.Value, editor: Editor) -> tuple[ir.Value, float] | None:
    """The value and the one number whose product it is."""
    node, facts = editor.producer(value, ("Mul", "Div")), editor.facts
    for other, factor in (
        () if not node else [node.inputs] if op(node) == "Div" else (node.inputs, node.inputs[::-1])
    ):
        number = number_of(factor, editor, len(facts[value].shape or ()))
        if other and number and facts[other].shape == facts[value].shape and is_moderate(number):
            return other, 1 / number if op(node) == "Div" else number
    return None


def number_of(value: ir.Value | None, editor: Editor, rank: int) -> float | None:
    fact = editor.facts[value]
    if not fits(fact.shape, (1,) * rank):
        return None
    if fact.constant is not None:
        return float(fact.constant.item())
    return fact.fill if isinstance(fact.fill, int | float) else None
