"""The ways to work out, at run time, which cells of a grid are needed."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import onnx_ir as ir

from ...ops.bodies.builder import Body
from ...ops.schema import ATTENDED_KEYS, DOMAIN
from ..analysis.sizes import Shape

BOOL = ir.DataType.BOOL
Terms = tuple[tuple[ir.Value | None, ...], float | None]
"""An attention's Mask, Bias, Keep and Fill, and its floor."""


class Writer(Protocol):
    body: Body

    def sizes(self, shape: Shape) -> ir.Value: ...

    def flags(self, marks: Marks, grid: Shape) -> ir.Value: ...

    def margin(self, terms: Terms) -> float: ...


class Mark(ABC):
    is_whole = False
    """Whether its flags have the grid's shape, and are all set where the assumption on sizes fails."""

    @property
    def covers(self) -> Marks:
        """Others that it makes superfluous."""
        return ()

    @abstractmethod
    def write(self, writer: Writer, grid: Shape) -> ir.Value:
        """Flags that broadcast to the grid."""


Marks = tuple[Mark, ...]
"""A cell is needed if any of them says so."""


def union(marks: Iterable[Mark]) -> Marks:
    distinct = dict.fromkeys(marks)
    covered = {each for mark in distinct for each in mark.covers}
    return tuple(mark for mark in distinct if mark not in covered)


@dataclass(frozen=True)
class Every(Mark):
    def write(self, writer: Writer, grid: Shape) -> ir.Value:
        return _true(writer.body)


@dataclass(frozen=True)
class Turned(Mark):
    """The flags of the transposed grid."""

    mark: Mark
    is_whole = True

    @staticmethod
    def of(marks: Marks) -> Marks:
        return tuple(each.mark if isinstance(each, Turned) else Turned(each) for each in marks)

    @property
    def covers(self) -> Marks:
        return Turned.of(self.mark.covers)

    def write(self, writer: Writer, grid: Shape) -> ir.Value:
        return writer.body.Transpose(writer.flags((self.mark,), grid[::-1]))


@dataclass(frozen=True)
class Masked(Mark):
    """Where a mask is not 0 or, if `inverted`, where it is. Its axes from `inner` on are within a cell."""

    mask: ir.Value
    rank: int
    inner: int
    inverted: bool = False

    def write(self, writer: Writer, grid: Shape) -> ir.Value:
        body = writer.body
        flags = body.Cast(self.mask, to=BOOL)
        flags = body.Not(flags) if self.inverted else flags
        if self.inner < self.rank:
            counts = body.Cast(flags, to=ir.DataType.INT32)
            return body.Cast(body.reduce("Max", counts, range(self.inner, self.rank), keepdims=0), to=BOOL)
        return flags if self.rank == 2 else body.Flatten(flags)


@dataclass(frozen=True)
class Picked(Mark):
    """What a node selects from the grid. It is found out by giving it the cells' numbers to select from."""

    node: ir.Node
    shape: Shape
    """That of the numbers: its input's, with 1 for the axes within a cell."""
    spread: Shape | None
    """Its input's, if it indexes those axes too."""

    def write(self, writer: Writer, grid: Shape) -> ir.Value:
        body = writer.body
        none = body.Reshape(writer.flags((), grid), [-1])
        numbers = body.reshape(body.NonZero(body.Or(none, _true(body))), writer.sizes(self.shape))
        numbers = numbers if self.spread is None else body.Expand(numbers, writer.sizes(self.spread))
        attributes = {name: attr.value for name, attr in self.node.attributes.items()}
        picked = body.Reshape(
            body.tape.op(self.node.op_type, [numbers, *self.node.inputs[1:]], attributes), [-1]
        )
        scatter = body.ScatterElements if body.opset >= 11 else body.Scatter
        return body.reshape(
            scatter(none, picked, body.Expand(_true(body), body.Shape(picked))), writer.sizes(grid)
        )


@dataclass(frozen=True, eq=False)  # chains of these are long, and whoever makes one keeps it
class Attended(Mark):
    """The keys that an attention's terms leave to some queries.

    If it is `closed`, those keys are queries in their turn, so that one result serves a stack of layers.
    """

    terms: Terms
    queries: Marks
    grid: Shape
    """That of the queries."""
    closed: bool

    @property
    def is_whole(self) -> bool:  # type: ignore[override]
        return self.closed

    @property
    def covers(self) -> Marks:
        return self.queries if self.closed else ()

    def write(self, writer: Writer, grid: Shape) -> ir.Value:
        values, floor = self.terms
        inputs = [writer.flags(self.queries, self.grid), *values]
        while inputs[-1] is None:
            inputs.pop()
        attributes = {"margin": writer.margin(self.terms), "floor": floor, "closed": int(self.closed)}
        given = {name: value for name, value in attributes.items() if value is not None}
        return writer.body.tape.op(ATTENDED_KEYS.name, inputs, given, domain=DOMAIN)


def _true(body: Body) -> ir.Value:
    return body.array(np.array(True))
