"""Writes the nodes that compute sizes at run time, from the values that are at hand."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Hashable, Sequence
from functools import partial, reduce

import numpy as np
import onnx_ir as ir

from .analysis.fact import known
from .analysis.polynomial import Monomial, Polynomial, as_atom, atom, atoms, terms
from .analysis.sizes import Dim
from .editor import Editor

Write = Callable[..., ir.Value]
"""Adds a standard node, given its type, inputs and attributes."""
Plan = Callable[[Write], ir.Value]


class Ruler:
    """It takes each size from the first value that was noted to have it, and computes nothing twice."""

    def __init__(self, editor: Editor, outer: Ruler | None = None) -> None:
        self._editor = editor
        self._sources: ChainMap[Dim, Plan] = outer._sources.new_child() if outer else ChainMap()
        self._written: ChainMap[Hashable, ir.Value] = outer._written.new_child() if outer else ChainMap()

    def note(self, value: ir.Value) -> None:
        fact = self._editor.facts[value]
        for sizes, in_shape in (
            (fact.shape, True),
            (None if fact.symbolic is None else fact.elements, False),
        ):
            for index, size in enumerate(sizes or ()):
                if isinstance(size, Polynomial) and size not in self._sources:
                    self._sources[size] = self._reading(value, index, in_shape)

    def has(self, sizes: Sequence[Dim]) -> bool:
        return all(map(self._plan, sizes))

    def vector(self, sizes: Sequence[Dim], write: Write) -> ir.Value:
        """Of int64."""

        def once(op_type: str, *inputs: ir.Value, **attributes: int) -> ir.Value:
            if (key := (op_type, inputs, *attributes.items())) not in self._written:
                self._written[key] = write(op_type, *inputs, **attributes)
            return self._written[key]

        if not any(isinstance(size, Polynomial) for size in sizes):
            return self.constant(*sizes)
        parts = [known(self._plan(size))(once) for size in sizes]
        return parts[0] if len(parts) == 1 else once("Concat", *parts, axis=0)

    def sources(self, sizes: Sequence[Dim]) -> list[ir.Value]:
        """The values from which `vector` would take them. It may leave constants behind, unused."""
        read: list[ir.Value] = []

        def pretend(op_type: str, *inputs: ir.Value, **attributes: int) -> ir.Value:
            read.extend(inputs)
            return ir.Value()

        for size in sizes:
            known(self._plan(size))(pretend)
        return read

    def constant(self, *numbers: int) -> ir.Value:
        return self._editor.array("sizes", np.array(numbers, np.int64))

    def _reading(self, value: ir.Value, index: int, in_shape: bool) -> Plan:
        fact = self._editor.facts[value]

        def read(write: Write) -> ir.Value:
            if in_shape:
                return write("Gather", write("Shape", value), self.constant(index))
            flat = value if len(known(fact.shape)) == 1 else write("Reshape", value, self.constant(-1))
            flat = flat if fact.dtype == ir.DataType.INT64 else write("Cast", flat, to=int(ir.DataType.INT64))
            return flat if len(known(fact.elements)) == 1 else write("Gather", flat, self.constant(index))

        return read

    def _plan(self, size: Dim) -> Plan | None:
        """A formula is preferred to a source, which may be a large tensor that is about to go."""
        if not isinstance(size, Polynomial):
            return lambda write: self.constant(int(size))
        return self._formula(size) or self._sources.get(size)

    def _formula(self, size: Polynomial) -> Plan | None:
        if (symbol := as_atom(size)) is None:
            products = sorted((_factors(*each) for each in terms(size).items()), key=_ages)
            return _folded("Add", [_folded("Mul", list(map(self._plan, each))) for each in products])
        if symbol.definition is not None:
            return self._plan(symbol.definition)
        if symbol.quotient_of:
            return _folded("Div", list(map(self._plan, symbol.quotient_of)))
        members = sorted(symbol.broadcast_of, key=lambda member: _ages([member]))
        return _folded(self._stretched, list(map(self._plan, members)))

    def _stretched(self, write: Write, a: ir.Value, b: ir.Value) -> ir.Value:
        return write("Where", write("Equal", a, self.constant(1)), b, a)


def _factors(powers: Monomial, coefficient: float) -> list[Dim]:
    symbols = [
        atom(symbol) for symbol, power in sorted(powers, key=lambda it: it[0].age) for _ in range(power)
    ]
    return symbols if symbols and coefficient == 1 else [*symbols, coefficient]


def _ages(sizes: Sequence[Dim]) -> list[list[int]]:
    """An order in which the same model always gives the same nodes."""
    return [sorted(symbol.age for symbol in atoms(size)) for size in sizes]


def _folded(combine: str | Callable[..., ir.Value], plans: Sequence[Plan | None]) -> Plan | None:
    def fold(write: Write) -> ir.Value:
        step = partial(write, combine) if isinstance(combine, str) else partial(combine, write)
        return reduce(step, (known(plan)(write) for plan in plans))

    return fold if plans and all(plans) else None
