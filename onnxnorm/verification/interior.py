"""Looks inside two models, at the values around each replaced piece, as they run on one sample."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
import onnx_ir as ir

from ..ops.graphs import all_nodes, is_random
from ..trials.comparison import Judge, Results
from ..trials.inputs import Sample
from ..trials.sessions import Outputs, RunError
from .excerpts import Excerpt, names, run_unoptimised
from .outcome import MismatchError
from .pieces import Twins, find_pieces
from .piecewise import is_exercised, rounded_like


class Interior:
    def __init__(self, original: ir.Model, converted: ir.Model, sample: Sample) -> None:
        self._original, self._converted, self._feeds = original, converted, sample.feeds
        self.sample = sample
        self.pieces = [piece for piece in find_pieces(original, converted) if not piece.nested]

    @cached_property
    def observed(self) -> Results:
        """The original's inputs, its outputs, and its values at the border of each piece."""
        borders = (v for piece in self.pieces for v in (*piece.original.inputs, *piece.original.outputs))
        known = ir.convenience.create_value_mapping(self._original.graph, include_subgraphs=False)
        # The converted piece may take its sizes from elsewhere.
        others = (known[name] for it in self.pieces for name in names(it.converted.inputs) if name in known)
        wanted = _computed([*self._original.graph.outputs, *borders, *others], self._feeds)
        return {**self._feeds, **Excerpt(self._original, self._feeds, wanted).run(self._feeds)}

    def in_doubt(self, judge: Judge) -> list[Twins]:
        """The pieces whose results are not seen to be right when the whole converted model runs."""
        if not self.pieces:
            return []
        results = (value for piece in self.pieces for value in piece.converted.outputs)
        actual = self._run_converted(self._feeds, results, self._feeds)
        differences = judge.differences(rounded_like(self.observed, actual), actual)
        drifted = {difference.output for difference in differences if not difference.acceptable}
        return [
            piece
            for piece in self.pieces
            if not drifted.isdisjoint(names(piece.converted.outputs))
            or not is_exercised(piece, self.observed)
        ]

    def check_rest(self, judge: Judge) -> None:
        """Checks what lies between the pieces, by giving it the original's results in place of theirs."""
        given = {*self._feeds, *(name for piece in self.pieces for name in names(piece.converted.outputs))}
        wanted = [
            *self._converted.graph.outputs,
            *(v for piece in self.pieces for v in piece.converted.inputs),
        ]
        actual = self._run_converted(given, (v for v in wanted if v.name in self.observed), self.observed)
        difference = judge.compare(rounded_like(self.observed, actual), actual)
        if not difference.acceptable:
            raise MismatchError(f"the models differ outside the replaced pieces: {difference}")

    def disturbed(self, errors: Mapping[str, float]) -> Outputs:
        """The original's outputs if each of the named values has random relative errors of that size."""
        outputs = _computed(self._original.graph.outputs, self._feeds)
        excerpt = Excerpt(self._original, self._feeds, outputs)
        feeds = excerpt.feeds(self._feeds)
        model = excerpt.to_model(feeds)
        for seed, node in enumerate(list(model.graph)):
            for value in (value for value in node.outputs if value.name in errors):
                _disturb(value, errors[value.name or ""], seed, node)
        return run_unoptimised(model, [feeds])[0]

    def shifted(self, errors: Sequence[Mapping[str, np.ndarray]], watched: Sequence[str]) -> list[Outputs]:
        """The original's watched values with each set of errors added to the values that it names."""
        known = ir.convenience.create_value_mapping(self._original.graph, include_subgraphs=False)
        excerpt = Excerpt(
            self._original, self._feeds, _computed((known[it] for it in watched if it in known), self._feeds)
        )
        feeds = excerpt.feeds(self._feeds)
        model, arrays = excerpt.to_model(feeds), {name: it for each in errors for name, it in each.items()}
        for node in list(model.graph):
            for value in (value for value in node.outputs if value.name in arrays):
                zero = feeds[f"{value.name} (error)"] = np.zeros((), arrays[value.name or ""].dtype)
                model.graph.inputs.append(
                    error := ir.val(f"{value.name} (error)", ir.DataType.from_numpy(zero.dtype))
                )
                _follow(value, [ir.node("Add", [value, error])], node)
        runs = [
            {key: it for name, it in each.items() if (key := f"{name} (error)") in feeds} for each in errors
        ]
        return run_unoptimised(model, [feeds | each for each in runs])

    def _run_converted(self, given: Collection[str], wanted: Iterable[ir.Value], values: Results) -> Outputs:
        try:
            outputs = _computed(wanted, given)
            return Excerpt(self._converted, given, outputs).run(values) if outputs else {}
        except RunError as error:
            raise MismatchError(f"the converted model fails where the original runs: {error}") from error


def pin_random_numbers(model: ir.Model) -> None:
    """Makes every new session of the model draw the same numbers."""
    for node in filter(is_random, all_nodes(model)):
        node.attributes.add(
            ir.AttrInt64("seed", 1) if node.op_type == "Dropout" else ir.AttrFloat32("seed", 1.0)
        )


def _computed(values: Iterable[ir.Value], given: Collection[str]) -> list[ir.Value]:
    return [value for value in dict.fromkeys(values) if value.producer() and value.name not in given]


def _disturb(value: ir.Value, error: float, seed: int, producer: ir.Node) -> None:
    spread = math.sqrt(3) * error
    factors = ir.node(
        "RandomUniformLike", [value], {"low": 1 - spread, "high": 1 + spread, "seed": float(seed)}
    )
    _follow(value, [factors, ir.node("Mul", [value, factors.outputs[0]])], producer)


def _follow(value: ir.Value, nodes: list[ir.Node], producer: ir.Node) -> None:
    """The nodes read `value` first, and the last one's result takes its place."""
    result = nodes[-1].outputs[0]
    value.replace_all_uses_with(result, replace_graph_outputs=True)
    for reader in nodes:
        reader.replace_input_with(0, value)
    result.name, value.name = value.name, f"{value.name} (undisturbed)"
    producer.append(nodes)
