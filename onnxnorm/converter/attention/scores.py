"""What is done to the product of Q and K on its way to the Softmax, and the same in the operator's terms."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from typing import Literal, NamedTuple

import onnx_ir as ir

from ...ops.schema import Setting
from ..analysis.fact import RESHAPES, known, op
from ..editor import Editor, Splice
from .operands import PRODUCTS, number_of, unscaled

_MOST_CHANGES = 24
_ROUTE = (*RESHAPES, "Add", "Sub", "Sum", "Mul", "Div", "Where", "Tanh", "Max", "Clip")


class Change(NamedTuple):
    """`keep` leaves the scores where its first operand is true, and `drop` where it is false."""

    kind: Literal["scale", "times", "over", "tanh", "add", "subtract", "keep", "drop", "floor", "reshape"]
    operands: tuple[ir.Value, ...] = ()
    number: float = 1.0
    node: ir.Node | None = None


def trace(scores: ir.Value, editor: Editor) -> Iterator[tuple[ir.Node, tuple[Change, ...]]]:
    """Each product from which the scores follow, with the changes in order. Nothing else reads these."""
    pending: list[tuple[ir.Value, tuple[Change, ...]]] = [(scores, ())]
    for value, later in pending:
        if len(value.uses()) != 1 or value.is_graph_output() or value.graph is not scores.graph:
            continue
        if product := editor.producer(value, PRODUCTS):
            yield product, later
        elif len(later) < _MOST_CHANGES and (node := editor.producer(value, _ROUTE)):
            pending += ((source, (change, *later)) for source, change in _changes(node, editor) if source)


def _changes(node: ir.Node, editor: Editor) -> Iterator[tuple[ir.Value | None, Change]]:
    """Each way to read the node as a change of one of its inputs."""
    name, result = op(node), node.outputs[0]
    inputs, rank = [value for value in node.inputs if value], len(editor.facts[result].shape or ())
    others = [(value, (*inputs[:index], *inputs[index + 1 :])) for index, value in enumerate(inputs)]
    if name in RESHAPES:
        yield inputs[0], Change("reshape", node=node)
    elif name == "Tanh":
        yield inputs[0], Change("tanh")
    elif name == "Where":
        yield inputs[1], Change("keep", (inputs[0], inputs[2]))
        yield inputs[2], Change("drop", (inputs[0], inputs[1]))
    elif name in ("Max", "Clip"):
        for value, limits in others if name == "Max" else others[:1] if len(node.inputs) == 2 else ():
            if len(limits) == 1 and (limit := number_of(limits[0], editor, rank)) is not None:
                yield value, Change("floor", number=limit)
    elif scaling := unscaled(result, editor):
        yield scaling[0], Change("scale", number=scaling[1])
    elif name in ("Sub", "Div"):
        yield inputs[0], Change("subtract" if name == "Sub" else "over", (inputs[1],))
    else:
        yield from ((value, Change("times" if name == "Mul" else "add", rest)) for value, rest in others)


def objection(changes: Sequence[Change]) -> str | None:
    kinds = [change.kind for change in changes if change.kind != "reshape"]
    if "floor" in kinds[:-1]:
        return "its scores are changed after they are clipped"
    if "tanh" in kinds and not set(kinds[: len(kinds) - 1 - kinds[::-1].index("tanh")]) <= {
        "scale",
        "times",
        "over",
    }:
        return "its scores are capped after a mask, or twice"
    return None


@dataclass
class Formula:
    """`max(where(keep, cap(product * scale) + sum(before), fill) + sum(after), floor)`."""

    splice: Splice
    scale: float = 1.0
    cap: float = 0.0
    before: list[ir.Value] = field(default_factory=list)
    keep: ir.Value | None = None
    fill: ir.Value | None = None
    after: list[ir.Value] = field(default_factory=list)
    floor: float | None = None

    def apply(self, change: Change) -> None:
        write, operands = self.splice.standard, change.operands
        match change.kind:
            case "scale":
                self._scale(change.number)
            case "tanh":
                self.cap = 1.0
            case "floor":
                self.floor = change.number
            case "add" | "subtract":
                terms = operands if change.kind == "add" else [write("Neg", *operands)]
                (self.after if self.keep else self.before).extend(terms)
            case "keep":
                self._select(*operands)
            case "drop":
                self._select(write("Not", operands[0]), operands[1])

    @property
    def attributes(self) -> dict[str, Setting]:
        return {"scale": self.scale, "softcap": self.cap, "floor": self.floor}

    def inputs(self) -> dict[str, ir.Value | None]:
        before, after = (self.before, self.after) if self.keep else (self.before[:-1], self.before[-1:])
        return {"Bias": self._sum(before), "Keep": self.keep, "Fill": self.fill, "Mask": self._sum(after)}

    def _scale(self, factor: float) -> None:
        def scaled(value: ir.Value) -> ir.Value:
            return self.splice.standard(
                "Mul", value, self.splice.constant("factor", factor, ir.DataType.FLOAT)
            )

        self.scale, self.cap = self.scale * factor, self.cap * factor
        self.before, self.after = list(map(scaled, self.before)), list(map(scaled, self.after))
        self.fill = self.fill and scaled(self.fill)

    def _select(self, keep: ir.Value, fill: ir.Value) -> None:
        if self.keep:
            earlier, facts = known(self._sum([known(self.fill), *self.after])), self.splice.facts
            is_same = facts[fill].shape == facts[earlier].shape == () and facts[fill].fill == (
                facts[earlier].fill or "no"
            )
            fill = fill if is_same else self.splice.standard("Where", keep, earlier, fill)
            keep = self.splice.standard("And", self.keep, keep)
        self.before, self.keep, self.fill, self.after = [*self.before, *self.after], keep, fill, []

    def _sum(self, terms: Sequence[ir.Value]) -> ir.Value | None:
        return reduce(partial(self.splice.standard, "Add"), terms) if terms else None
