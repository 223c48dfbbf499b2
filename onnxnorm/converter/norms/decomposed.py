"""Norms that are spelled out: any value whose formula is `(x - mean) / deviation * scale + bias`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import onnx_ir as ir

from ..analysis.algebra import REDUCTIONS, Deviation, Expansion, Moment, Term, X, mean, parameters
from ..analysis.fact import known, op
from ..analysis.polynomial import ONE, Expression, atom, atoms, close, term, terms
from ..analysis.sizes import broadcast
from ..editor import Editor
from ..piece import Objection, Refused, check_input, operand_of
from .absorb import scaled, shifted
from .norm import Norm

_MAX_STEPS_TO_INPUT = 6


class Search:
    """Takes whatever is summed as a possible x, and looks downstream for its normalised form."""

    def __init__(self, editor: Editor) -> None:
        self._editor = editor
        self._exhausted: set[tuple[ir.Value, Any]] = set()
        self._found: set[ir.Value] = set()
        self._doubts: dict[ir.Node, str] = {}

    def around(self, node: ir.Node) -> Iterator[Norm]:
        """The norms whose statistics `node` may be part of. The graph may change between any two."""
        while op(node) in REDUCTIONS and node.graph is not None:
            norms = (self._first_norm(x, node.graph) for x in self._possible_inputs(node))
            if (norm := next(filter(None, norms), None)) is None:
                return
            yield norm

    def refusals(self) -> Iterator[Objection]:
        """For each root of a statistic that is still in the graph."""
        left = (node for node in self._doubts if node.graph is not None)
        return (Objection(node, "layer_norm", self._doubts[node]) for node in left if self._doubts[node])

    def _possible_inputs(self, reduction: ir.Node) -> list[ir.Value]:
        """What is summed, and what that is a square or a multiple of, farthest first."""
        editor, value = self._editor, reduction.inputs[0]
        found: list[ir.Value] = []
        while value is not None and len(found) < _MAX_STEPS_TO_INPUT:
            found.insert(0, editor.unwidened(value))
            node = editor.producer(found[0], ("Mul", "Div", "Pow"))
            varying = (
                {editor.unwidened(v) for v in node.inputs if v and editor.facts[v].fill is None}
                if node
                else ()
            )
            value = next(iter(varying)) if len(varying) == 1 else None
        return found

    def _first_norm(self, x: ir.Value, graph: Any) -> Norm | None:
        if (x, graph) in self._exhausted:
            return None
        try:
            check_input(x, self._editor)
        except Refused:
            return None
        expansion = Expansion(x, graph, self._editor.facts, self._editor.order)
        for value, formula in expansion:
            if self._found.intersection(value.producer().inputs):  # type: ignore[union-attr]
                self._found.add(value)
            if value not in self._found and (norm := self._as_norm(x, value, formula, expansion)):
                self._found.add(value)
                self._doubts.update(dict.fromkeys(expansion.roots, ""))
                return norm
        self._exhausted.add((x, graph))
        for root, radicand in expansion.roots.items():
            self._doubts.setdefault(root, _doubt(radicand, expansion))
        return None

    def _as_norm(self, x: ir.Value, value: ir.Value, formula: Term, expansion: Expansion) -> Norm | None:
        facts, parts = self._editor.facts, _factorise(formula.expression, expansion.tolerance)
        if parts is None or formula.layout[-len(expansion.layout) :] != expansion.layout:
            return None
        deviation, scale, bias = parts
        given = [facts[parameter] for parameter in parameters(formula.expression)]
        if any(fact.shape is None or fact.dtype != facts[value].dtype for fact in given):
            return None
        if facts[value].sizes != broadcast(expansion.shape, *(fact.shape or () for fact in given)):
            return None
        norm = Norm(
            kind="layer_norm" if deviation.centred else "rms_norm",
            anchor=known(value.producer()),
            x=x,
            output=value,
            dtype=known(facts[value].dtype),
            shape=expansion.shape,
            is_ranked=facts[x].shape is not None,
            axes=deviation.axes,
            epsilon=deviation.epsilon,
            centred=deviation.centred,
        )
        for op_type, absorb, operands in (("Mul", scaled, scale), ("Add", shifted, bias)):
            for operand in operands:
                is_value = isinstance(operand, ir.Value)
                data = operand_of(operand, self._editor) if is_value else np.array(operand, np.float64)
                grown = not norm.epilogue and absorb(norm, data, facts[operand].shape if is_value else ())
                norm = grown or replace(norm, epilogue=(*norm.epilogue, (op_type, operand)))
        return norm


def _factorise(expression: Expression, tolerance: float) -> tuple[Deviation, list[Any], list[Any]] | None:
    """The deviation, the factors of the scale and the summands of the bias: parameters and numbers."""
    deviations = [key for key in atoms(expression) if isinstance(key, Deviation)]
    with_x = [item for item in terms(expression).items() if ("x", 1) in item[0]]
    if len(deviations) != 1 or len(with_x) != 1:
        return None
    [deviation], [(_, coefficient)] = deviations, with_x
    factors = parameters(term(*with_x[0]))
    normalised = (X - mean(deviation.axes) * deviation.centred) * atom(deviation, -1)
    wanted = normalised * term(((factor, 1) for factor in factors), coefficient)
    summands = [p for p in parameters(expression) if terms(expression).get(frozenset({(p, 1)})) == 1]
    offset = terms(expression).get(ONE, 0)
    if not close(expression, wanted + sum(map(atom, summands)) + offset, tolerance):
        return None
    return deviation, [*factors, *[coefficient] * (coefficient != 1)], [*summands, *[offset] * (offset != 0)]


def _doubt(radicand: Expression, expansion: Expansion) -> str:
    """Why the root of a statistic did not lead to a norm."""
    if expansion.deviation(radicand):
        return (
            "the root does not simply divide the centred input: epsilon may be outside it, or axes misaligned"
        )
    moments = [key for key in atoms(radicand) if isinstance(key, Moment)]
    if max(moment.power for moment in moments) != 2:
        return "the statistic's exponent is not 2"
    if parameters(radicand):
        return "epsilon is not one constant"
    if terms(radicand).get(ONE, 0) < 0:
        return "epsilon is negative"
    if len({moment.axes for moment in moments}) > 1:
        return "mean and variance are over different axes"
    return "the sum of squares is not divided by the number of elements, as in an unbiased variance"
