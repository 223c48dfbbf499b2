"""What the values downstream of a tensor x *are*, as polynomials in x, its moments and its deviation.

Operand order, `Pow(d, 2)` against `d * d`, a sum over a count against a mean, E[x²] - E[x]² against
E[(x - E[x])²]: all such spellings expand to the same polynomial. Values that do not follow from x enter as
opaque atoms, the *parameters*.
"""

from __future__ import annotations

import heapq
import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from itertools import zip_longest
from typing import Any, NamedTuple, TypeAlias

import onnx_ir as ir

from .fact import RESHAPES, attribute, holds, op, reduced_axes
from .inference import Facts
from .polynomial import ONE, Expression, Polynomial, as_atom, atom, atoms, close, inverse, term, terms
from .rounding import cancels, is_moderate, rounding
from .shapes import counts_from_the_end
from .sizes import Symbol, count, quotient

X = atom("x")
REDUCTIONS = frozenset({"ReduceMean", "ReduceSum", "ReduceSumSquare", "GlobalAveragePool"})

_MAX_NODES = 256
_MAX_TERMS = 12
_MAX_DEGREE = 8

Layout: TypeAlias = tuple[int | None, ...]
"""For each axis of a value, the axis of x that it runs along; None where the value does not vary."""


@dataclass(frozen=True)
class Moment:
    """The mean of x to a power."""

    power: int
    axes: frozenset[int]


@dataclass(frozen=True)
class Deviation:
    """The root of epsilon plus the variance of x, or if not centred its mean square."""

    axes: frozenset[int]
    epsilon: float
    centred: bool


@dataclass(frozen=True)
class Applied:
    """An elementwise function that is no polynomial."""

    function: str
    argument: Expression


@dataclass(frozen=True)
class _Selection:
    """The ReduceMin or ReduceMax of x, or "Equal": a condition that holds only where those two agree."""

    name: str
    axes: frozenset[int]


class Term(NamedTuple):
    expression: Expression
    layout: Layout = ()


def mean(axes: frozenset[int]) -> Polynomial:
    return atom(Moment(1, axes))


def parameters(expression: Expression) -> list[ir.Value]:
    return sorted((key for key in atoms(expression) if isinstance(key, ir.Value)), key=lambda v: v.name or "")


class Expansion:
    """Follows a floating-point x of known shape through one graph, for as long as the algebra can."""

    def __init__(
        self, x: ir.Value, graph: ir.Graph | None, facts: Facts, order: Mapping[ir.Node, int]
    ) -> None:
        self._graph, self._facts, self._order = graph, facts, order
        self._x = x
        self._dtype = facts[x].dtype or ir.DataType.FLOAT
        self.shape = facts[x].sizes or ()
        self.layout = tuple(None if dim == 1 else axis for axis, dim in enumerate(self.shape))
        # Coarser than float32's, it could not tell 1/n from 1/(n - 1).
        self.tolerance = min(rounding(self._dtype), rounding(ir.DataType.FLOAT))
        self.terms = {x: Term(X, self.layout)}
        self.roots: dict[ir.Node, Expression] = {}
        """The nodes that take the root of a statistic, with that statistic."""

    def __iter__(self) -> Iterator[tuple[ir.Value, Term]]:
        """Each value that has a formula, in the graph's order."""
        pending: list[tuple[int, ir.Node]] = []
        seen: set[ir.Node] = set()
        value: ir.Value | None = self._x
        for _ in range(_MAX_NODES):
            for node in () if value is None else value.consumers():
                if node.graph is self._graph and node in self._order and node not in seen:
                    seen.add(node)
                    heapq.heappush(pending, (self._order[node], node))
            if not pending:
                return
            node, value = heapq.heappop(pending)[1], None
            if (result := self._evaluate(node)) is not None and _is_promising(result.expression):
                value = node.outputs[0]
                self.terms[value] = result
                yield value, result

    def deviation(self, radicand: Expression) -> Deviation | None:
        """The deviation that `radicand` is the square of."""
        epsilon = terms(radicand).get(ONE, 0.0)
        for key in atoms(radicand):
            if isinstance(key, Moment) and key.power == 2 and epsilon >= 0:
                for centred in (False, True):
                    spread = atom(key) - mean(key.axes) * mean(key.axes) * centred
                    if close(radicand - epsilon, spread, self.tolerance):
                        return Deviation(key.axes, epsilon, centred)
        return None

    def _evaluate(self, node: ir.Node) -> Term | None:
        name, result = op(node), self._facts[node.outputs[0]]
        if result.sizes is None or result.dtype is None:
            return None
        # Values of a known rank and values of an unknown one do not line up.
        if (result.shape is None) != (self._facts[self._x].shape is None):
            return None
        if result.shape is None and not counts_from_the_end(node, self._facts.of_inputs(node)):
            return None
        rank = len(result.sizes)
        if name not in ("Equal", "And") and not holds(result.dtype, self._dtype):
            return None
        if name in _ELEMENTWISE:
            operands = [self._operand(value) for value in node.inputs if value is not None]
            return self._combine(node, _ELEMENTWISE[name], operands, rank)
        if (first := self.terms.get(node.inputs[0])) is None:  # type: ignore[arg-type]
            return None
        if name in ("Cast", "CastLike", "Expand"):
            return self._combine(node, lambda self, node, x: x, [first], rank)
        if name in RESHAPES:
            return self._reshape(node, first)
        if name in (*REDUCTIONS, "ReduceMin", "ReduceMax"):
            return self._reduce(node, first)
        if name == "BatchNormalization" and len(node.outputs) == 1 and not attribute(node, "training_mode"):
            vectors = map(self._operand, node.inputs[1:])
            along_1 = [Term(v.expression, v.layout + (None,) * (rank - 2)) for v in vectors]
            if len(along_1) == 4 and not any(parameters(v.expression) for v in along_1):
                return self._combine(node, Expansion._batch_norm, [first, *along_1], rank)
        return None

    def _operand(self, value: Any) -> Term:
        if value in self.terms:
            return self.terms[value]
        fill = self._facts[value].fill
        if (equal := value.producer()) is not None and op(equal) == "Equal":
            # A guard against dividing by the size of a set. If it fires, x has no elements to get wrong.
            size, zero = (self._facts[side].fill for side in equal.inputs)
            if zero == 0 and isinstance(size, Polynomial) and quotient(count(self.shape), size) is not None:
                fill = False
        return Term(atom(value) if fill is None else fill)

    def _combine(
        self, node: ir.Node, rule: Callable[..., Any], operands: list[Term], rank: int
    ) -> Term | None:
        columns = zip_longest([None] * rank, *(operand.layout[::-1] for operand in operands))
        runs: list[Any] = [set(column) - {None} for column in columns][::-1]
        layout = tuple(min(run, default=None) for run in runs)
        # Broadcasting must pair each axis of x with itself, which `keepdims=0` on a square tensor does not.
        if sum(map(len, runs)) != len(set(layout) - {None}):
            return None
        expression = rule(self, node, *(operand.expression for operand in operands))
        if expression is None:
            return None
        in_place = all(axis in (None, index - rank + len(self.shape)) for index, axis in enumerate(layout))
        return Term(expression, layout) if in_place or not parameters(expression) else None

    def _reshape(self, node: ir.Node, operand: Term) -> Term | None:
        """Only axes of size 1 may come and go."""
        before, after = (self._facts[value].sizes or () for value in (node.inputs[0], node.outputs[0]))
        if before == after:
            return operand
        if [d for d in before if d != 1] != [d for d in after if d != 1] or parameters(operand.expression):
            return None
        axes = (axis for axis, dim in zip(operand.layout, before, strict=True) if dim != 1)
        return Term(operand.expression, tuple(None if dim == 1 else next(axes) for dim in after))

    def _reduce(self, node: ir.Node, operand: Term) -> Term | None:
        shape = self._facts[node.inputs[0]].sizes or ()
        own_axes = reduced_axes(node, self._facts.of_inputs(node))
        along: dict[Any, Any] = {operand.layout[a]: shape[a] for a in own_axes or () if shape[a] != 1}
        if not own_axes or not along or any(a is None or self.shape[a] != dim for a, dim in along.items()):
            return None
        name, axes, summand = op(node), frozenset(along), operand.expression
        if name not in REDUCTIONS:
            result: Expression | None = atom(_Selection(name, axes)) if summand == X else None
        else:
            result = _mean(summand * summand if name == "ReduceSumSquare" else summand, axes)
            if result is not None and name.startswith("ReduceSum"):
                result = result * count(along.values())
        keep = attribute(node, "keepdims", 1)
        layout = (
            None if i in own_axes else a for i, a in enumerate(operand.layout) if keep or i not in own_axes
        )
        return None if result is None else Term(result, tuple(layout))

    def _power(self, node: ir.Node, base: Expression, exponent: Expression) -> Expression | None:
        if not isinstance(exponent, Polynomial) and exponent in (1, 2, 3, 4):
            return reduce(operator.mul, [base] * int(exponent))
        if exponent not in (0.5, -0.5, -1):
            return None
        if exponent != -1 and any(isinstance(key, Moment) for key in atoms(base)):
            self.roots[node] = base
        if (deviation := self.deviation(base)) is not None:
            base = atom(deviation, 2)
        if len(terms(base)) != 1 or not all(isinstance(key, Deviation | Symbol) for key in atoms(base)):
            return None
        if exponent == -1:
            return inverse(base)
        [(monomial, factor)] = terms(base).items()
        sign = 1 if exponent == 0.5 else -1
        if factor < 0 or any(power % 2 or not isinstance(key, Deviation) for key, power in monomial):
            return None
        return term(((key, sign * power // 2) for key, power in monomial), math.sqrt(factor) ** sign)

    def _divide(self, node: ir.Node, dividend: Expression, divisor: Expression) -> Expression | None:
        reciprocal = self._power(node, divisor, -1)
        return None if reciprocal is None else dividend * reciprocal

    def _batch_norm(self, node: ir.Node, x: Any, scale: Any, bias: Any, centre: Any, variance: Any) -> Any:
        factor = self._power(node, variance + attribute(node, "epsilon", 1e-5), -0.5)
        return None if factor is None else (x - centre) * factor * scale + bias

    def _maximum(self, node: ir.Node, *operands: Expression) -> Expression | None:
        if len(operands) != 2 or 0 not in operands:
            return None
        value = sum(operands)
        # Only rounding makes a variance negative.
        return value if self.deviation(value) else atom(Applied("Relu", value))

    def _clip(self, node: ir.Node, x: Expression, *bounds: Expression) -> Expression | None:
        only_lower = len(bounds) == 1 and node.inputs[1] is not None
        return self._maximum(node, x, *bounds) if only_lower else None

    def _where(self, node: ir.Node, condition: Expression, then: Any, otherwise: Any) -> Expression | None:
        if not isinstance(condition, Polynomial):
            return then if condition else otherwise
        # Flax writes out that a constant set is centred to exactly 0.
        flat = as_atom(condition)
        if isinstance(flat, _Selection) and flat.name == "Equal" and then == 0:
            return otherwise if close(otherwise, X - mean(flat.axes), self.tolerance) else None
        return None


def _is_promising(expression: Expression) -> bool:
    """Whether it is worth following: small, and not merely x plus something else, as in a residual stream."""
    parts = terms(expression)
    if len(parts) > _MAX_TERMS or not all(map(math.isfinite, parts.values())):
        return False
    if not is_moderate([factor for monomial, factor in parts.items() if monomial != ONE]):
        return False
    if any(sum(abs(power) for _, power in monomial) > _MAX_DEGREE for monomial in parts):
        return False
    if any(isinstance(key, Moment | Deviation) for key in atoms(expression)):
        return True
    return len(parts) <= 1 or not parameters(expression)


def _mean(expression: Expression, axes: frozenset[int]) -> Expression | None:
    total: Expression = 0
    for monomial, coefficient in terms(expression).items():
        steady = {(key, power) for key, power in monomial if _is_constant_along(key, axes)}
        match list(monomial - steady):
            case []:
                factor: Expression = 1
            case [("x", power)]:
                factor = atom(Moment(power, axes))
            case [(Moment(power, inner), 1)]:
                factor = atom(Moment(power, inner | axes))
            case _:
                return None
        total = total + factor * term(steady, coefficient)
    return total


def _is_constant_along(key: object, axes: frozenset[int]) -> bool:
    return isinstance(key, Symbol) or (isinstance(key, Moment | Deviation) and axes <= key.axes)


def _sum(expansion: Expansion, node: ir.Node, *summands: Expression) -> Expression | None:
    total: Expression = 0
    for summand in summands:
        before, total = terms(total), total + summand
        if any(cancels(factor, terms(total).get(monomial, 0)) for monomial, factor in before.items()):
            return None
    return total


def _equal(expansion: Expansion, node: ir.Node, *sides: Expression) -> Expression | None:
    match sorted((key.name, key.axes) for key in map(as_atom, sides) if isinstance(key, _Selection)):
        case [("ReduceMax", axes), ("ReduceMin", same)] if axes == same:
            return atom(_Selection("Equal", axes))
    return None


def _and(expansion: Expansion, node: ir.Node, *sides: Expression) -> Expression | None:
    return next((side for side in sides if isinstance(as_atom(side), _Selection)), None)


def _function(
    expansion: Expansion, node: ir.Node, argument: Expression, *bias: Expression
) -> Expression | None:
    """Gives each function one name, whichever operator spells it."""
    name = node.op_type
    if name == "FastGelu" or attribute(node, "approximate") == "tanh":
        name = "GeluTanh"
    if name in ("Swish", "QuickGelu"):
        alpha = attribute(node, "alpha", 1.0 if name == "Swish" else 1.702)
        return argument * atom(Applied("Sigmoid", argument * alpha))
    nested = any(isinstance(key, Applied) for key in atoms(argument))
    return None if bias or nested else atom(Applied(name, argument))


_FUNCTIONS = "Erf Tanh Sigmoid Gelu Swish com.microsoft.Gelu com.microsoft.FastGelu com.microsoft.QuickGelu"

_ELEMENTWISE: dict[str, Callable[..., Expression | None]] = {
    **dict.fromkeys(_FUNCTIONS.split(), _function),
    "Add": _sum,
    "And": _and,
    "Clip": Expansion._clip,
    "Div": Expansion._divide,
    "Equal": _equal,
    "Max": Expansion._maximum,
    "Mul": lambda _, node, a, b: a * b,
    "Neg": lambda _, node, a: -a,
    "Pow": Expansion._power,
    "Reciprocal": lambda expansion, node, a: expansion._power(node, a, -1),
    "Relu": lambda expansion, node, a: expansion._maximum(node, a, 0),
    "Sqrt": lambda expansion, node, a: expansion._power(node, a, 0.5),
    "Sub": lambda expansion, node, a, b: _sum(expansion, node, a, -b),
    "Sum": _sum,
    "Where": Expansion._where,
}
