"""Works backwards from a model's outputs to the rows that each value must have."""

from collections.abc import Iterator, Mapping
from functools import reduce
from typing import NamedTuple

import onnx_ir as ir

from ...ops.graphs import our_operator, reads, subgraphs
from ...ops.schema import ATTENTION, DOMAIN, KEYS, ROWS
from ..analysis.fact import attribute, known, op
from ..analysis.foreign import rows_first, swapped
from ..analysis.sizes import Dim, Shape, broadcast
from .layout import Factor, Layout, by_axis, carried, grid_of, layout_of
from .marks import Attended, Every, Marks, Terms, Turned, union
from .origins import Origin, origins
from .passing import Passage, passages
from .survey import Survey, can_skip

_NEARBY = 24  # values, among which an attention's queries and keys meet if they have one source


class Need(NamedTuple):
    marks: Marks
    layout: Layout
    after: int
    """As in `Survey.after`, for its flags."""
    finite: bool
    """Whether the other rows are multiplied by 0, and so must not become NaN."""

    @property
    def grid(self) -> Shape:
        return grid_of(self.layout)


class Whole(NamedTuple):
    """Every row is needed."""

    reader: ir.Node | ir.Value
    """The node, or the graph's output, that is the cause."""


class Needs:
    def __init__(self, survey: Survey, of_outputs: Mapping[ir.Value, Origin], others: bool = True) -> None:
        """`others` says whether the outputs that are not given count, in full."""
        self._survey, self._facts = survey, survey.facts
        self.of: dict[ir.Value, Need | Whole] = {}
        self.flags: dict[ir.Node, dict[str, Need]] = {}
        """For the nodes that can skip rows, by port."""
        self._attended: dict[tuple[Terms, Marks, Shape, bool], Attended] = {}
        for output in survey.model.graph.outputs if others else of_outputs:
            self._add(output, self._need(of_outputs[output]) if output in of_outputs else Whole(output))
        for node in reversed(survey.places):
            for result in node.outputs if op(node) not in ("Shape", "Size") else ():
                if result in self.of:
                    self._pass(node, result, self.of[result])
            if can_skip(node) and our_operator(node) != ATTENTION:
                self._flag_rows(node)

    def _need(self, origin: Origin) -> Need:
        after = max(self._survey.after(*origin.reads), self._survey.sizes_after(origin.sizes))
        return Need((origin.mark,), origin.layout, after, origin.finite)

    def _add(self, value: ir.Value, need: Need | Whole) -> None:
        before = self.of.get(value, need)
        if isinstance(before, Whole) or isinstance(need, Whole):
            self.of[value] = before if isinstance(before, Whole) else need
        elif before.layout != need.layout:
            self.of[value] = Whole(value.consumers()[0])
        else:
            self.of[value] = _joint(before, need)

    def _pass(self, node: ir.Node, result: ir.Value, need: Need | Whole) -> None:
        if isinstance(need, Need) and can_skip(node) and need.after >= self._survey.places[node]:
            need = self.of[result] = Whole(node)
        found: dict[int, Need] = {}
        if our_operator(node) == ATTENTION:
            found = self._through_attention(node, need)
        elif isinstance(need, Need):
            found = dict(self._through(node, result, need))
        if op(node) != f"{DOMAIN}.RoundRows":
            found = {origin.port: self._need(origin) for origin in origins(node, self._survey)} | found
            cause = (
                need if isinstance(need, Whole) and next(self._passages(node, result), None) else Whole(node)
            )
            for port, value in enumerate(reads(node) if subgraphs(node) else node.inputs):
                if value is not None:
                    self._add(value, found.get(port, cause))

    def _passages(self, node: ir.Node, result: ir.Value) -> Iterator[Passage]:
        return passages(node, result, self._facts, self._survey.model)

    def _through(self, node: ir.Node, result: ir.Value, need: Need) -> Iterator[tuple[int, Need]]:
        for port, axes, stays_finite in self._passages(node, result):
            if need.finite and not stays_finite:
                continue
            if axes is None:
                yield port, need
            elif found := carried(
                need.layout,
                known(self._facts[result].shape),
                known(self._facts[node.inputs[port]].shape),
                axes,
            ):
                yield (
                    port,
                    need._replace(layout=found[0], marks=Turned.of(need.marks) if found[1] else need.marks),
                )

    def _flag_rows(self, node: ir.Node) -> None:
        """If each flag stands for a run of whole rows, in X as in the results."""
        needs = [self.of[result] for result in node.outputs if result in self.of]
        if needs and all(isinstance(need, Need) for need in needs):
            passed = [
                dict(self._through(node, it, need)).get(0)
                for it in node.outputs
                if isinstance(need := self.of.get(it), Need)
            ]
            if all(passed) and len({known(each).layout for each in passed}) == 1:
                joint = reduce(_joint, map(known, passed))
                if all(factor.is_flagged for factor in joint.layout[:-1]):
                    self.flags[node] = {ROWS.name: joint}

    def _through_attention(self, node: ir.Node, need: Need | Whole) -> dict[int, Need]:
        shapes = [self._facts[value].shape for value in (*node.inputs[:3], node.outputs[0])]
        if not all(shapes):
            return {}
        stored, swaps = list(map(known, shapes)), rows_first(node)
        y, is_own = swapped(stored[3], swaps[3]), self.attends_to_itself(node)
        if isinstance(need, Need) and (batch := _batch_factors(need.layout, stored[3], swaps[3])) is not None:
            queries, found = need, {0: need}
            self.flags[node] = {ROWS.name: need}
        elif is_own:
            return {}
        else:
            batch, found = [Factor(y[0], True)], {}
            queries = Need(
                (Every(),), (*batch, Factor(y[-2], True)), self._survey.sizes_after((y[0], y[-2])), True
            )
        if keys := self._keys(node, queries, swapped(stored[1], swaps[1])[-2], len(y), is_own):
            self.flags.setdefault(node, {})[KEYS.name] = keys
            found |= {1: keys, 2: keys}
        passed = {}
        for port, each in found.items():
            shape = swapped(stored[port], swaps[port])
            if shape[0] == y[0] and shape[-2] == each.grid[1]:
                axes = [
                    batch,
                    *([Factor(size, axis == len(shape) - 2)] for axis, size in enumerate(shape) if axis),
                ]
                passed[port] = each._replace(
                    layout=layout_of(it for part in swapped(tuple(axes), swaps[port]) for it in part)
                )
        return passed

    def _keys(self, node: ir.Node, queries: Need, keys: Dim, rank: int, is_own: bool) -> Need | None:
        terms = terms_of(node)
        shapes = [self._facts[term].shape for term in terms[0] if term]
        if not self._survey.may_be_mask(*terms[0]) or None in shapes or keys == 1:
            return None
        joint, grid = broadcast(*map(known, shapes)), (queries.grid[0], keys)
        after = max(queries.after, self._survey.after(*terms[0]), self._survey.sizes_after(grid))
        if len(joint) != rank or joint[-1] != keys or after >= self._survey.places[node]:
            return None
        closed = is_own and grid == queries.grid
        marks = queries.marks
        if not (
            closed
            and len(marks) == 1
            and isinstance(only := marks[0], Attended)
            and only.closed
            and only.terms == terms
        ):
            key = terms, marks, queries.grid, closed
            marks = (self._attended.setdefault(key, Attended(*key)),)
        return Need(marks, tuple(Factor(size, True) for size in grid), after, finite=True)

    def attends_to_itself(self, node: ir.Node) -> bool:
        """Whether its queries and its keys are made from the same rows."""

        def sources(value: ir.Value | None) -> list[ir.Value]:
            found = [known(value)]
            for each in found:
                if len(found) < _NEARBY and (producer := each.producer()):
                    joins_rows = op(producer) == "Concat" and attribute(producer, "axis") not in (
                        -1,
                        len(self._facts[each].shape or ()) - 1,
                    )
                    ports = [] if joins_rows else [passage.port for passage in self._passages(producer, each)]
                    found += (
                        it
                        for port in ports
                        if (it := known(producer.inputs[port])) not in found
                        and self._facts[it].tensor is None
                    )
            return found

        return not set(sources(node.inputs[0])).isdisjoint(sources(node.inputs[1]))


def terms_of(attention: ir.Node) -> Terms:
    return (*attention.inputs, *[None] * 4)[3:7], attribute(attention, "floor")


def _joint(a: Need, b: Need) -> Need:
    return Need(union(a.marks + b.marks), a.layout, max(a.after, b.after), a.finite or b.finite)


def _batch_factors(layout: Layout, y: Shape, is_swapped: bool) -> list[Factor] | None:
    """Those of an attention's first axis, if the grid is its samples by its queries."""
    if (axes := by_axis(layout, y)) is None:
        return None
    batch, *_, queries, _ = swapped(tuple(axes), is_swapped)
    samples, length = grid_of(layout)
    return (
        batch
        if queries == [Factor(length, True)] and (samples == 1 or batch[:1] == [Factor(samples, True)])
        else None
    )
