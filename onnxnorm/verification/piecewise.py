"""Checks a conversion one replaced piece at a time, so that no piece's rounding reaches the next."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from ..ops.graphs import all_nodes
from .comparison import BOUNDS, Difference, Judge, is_informative
from .excerpts import Excerpt, names
from .inputs import Input
from .outcome import MismatchError
from .pieces import Piece, is_random
from .reference import evaluate_exactly
from .sessions import RunError

_OPEN_SIZE = 4


def pin_random_numbers(model: ir.Model) -> None:
    """Makes every new session of the model draw the same numbers."""
    for node in filter(is_random, all_nodes(model)):
        node.attributes.add(
            ir.AttrInt64("seed", 1) if node.op_type == "Dropout" else ir.AttrFloat32("seed", 1.0)
        )


def observe(original: ir.Model, pieces: Sequence[Piece], feeds: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The original's inputs, its outputs, and its values at the border of each piece of the main graph."""
    excerpts = [piece.original for piece in pieces if not piece.nested]
    wanted = [
        *original.graph.outputs,
        *(v for excerpt in excerpts for v in (*excerpt.inputs, *excerpt.outputs)),
    ]
    return {**feeds, **Excerpt(original, feeds, _computed(wanted, feeds)).run(feeds)}


def check_rest(
    converted: ir.Model,
    pieces: Sequence[Piece],
    feeds: Mapping[str, np.ndarray],
    observed: Mapping[str, Any],
    judge: Judge,
) -> None:
    """Checks what lies between the pieces, by giving it the original's results in place of theirs."""
    excerpts = [piece.converted for piece in pieces if not piece.nested]
    given = {*feeds, *(name for excerpt in excerpts for name in names(excerpt.outputs))}
    wanted = [*converted.graph.outputs, *(value for excerpt in excerpts for value in excerpt.inputs)]
    if outputs := [value for value in _computed(wanted, given) if value.name in observed]:
        try:
            actual = Excerpt(converted, given, outputs).run(observed)
        except RunError as error:
            raise MismatchError(f"the converted model fails where the original runs: {error}") from error
        difference = judge.compare({name: observed[name] for name in actual}, actual)
        if not difference.acceptable:
            raise MismatchError(f"the models differ outside the replaced pieces: {difference}")


def check_piece(piece: Piece, observed: Mapping[str, Any], tolerance: float | None) -> Difference | None:
    """None if no inputs were found on which the original piece runs."""
    judge = Judge(piece.bound, tolerance)
    for values in _candidate_inputs(piece, observed):
        expected = rounded = _unless_it_fails(piece.original.run, values)
        if expected is None:
            expected = _unless_it_fails(evaluate_exactly, piece.original, values)
        if expected is None or not is_informative(expected):
            continue
        try:
            actual = piece.converted.run(values)
        except RunError as error:
            raise MismatchError(f"{piece.name!r} fails where the original runs: {error}") from error

        difference = judge.compare(expected if rounded else _rounded_like(expected, actual), actual)
        if difference.acceptable:
            return difference
        # The original may be the one that is off: E[x²] - E[x]² cancels, and float16 squares overflow.
        exact = _unless_it_fails(evaluate_exactly, piece.original, values)
        if exact and (second := judge.compare(_rounded_like(exact, actual), actual)).acceptable:
            return second
        raise MismatchError(f"{piece.name!r} differs from what it replaced: {difference}")
    return None


def _unless_it_fails(run: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any] | None:
    with contextlib.suppress(RunError):
        return run(*arguments)
    return None


def _computed(values: Sequence[ir.Value], given: Collection[str]) -> list[ir.Value]:
    return [
        value for value in dict.fromkeys(values) if value.producer() is not None and value.name not in given
    ]


def _rounded_like(exact: Mapping[str, np.ndarray], actual: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    return {name: array.astype(actual[name].dtype) for name, array in exact.items()}


def _candidate_inputs(piece: Piece, observed: Mapping[str, Any]) -> Iterator[Mapping[str, np.ndarray]]:
    """The values that the piece saw in the original, then random ones of likely shapes."""
    inputs = [Input.of(value) for value in piece.converted.inputs]
    needed = set(names([*piece.original.inputs, *piece.converted.inputs]))
    if not piece.nested and needed <= observed.keys():
        yield observed
    if len(needed) > len(inputs) or any(
        spec.dtype is None or spec.dtype.name not in BOUNDS for spec in inputs
    ):
        return
    # An open last dimension may have to match one of the weights'.
    weights = [value.const_value for value in piece.original.initializers if value.const_value is not None]
    random = np.random.default_rng(0)
    for last in dict.fromkeys([_OPEN_SIZE, *(size for tensor in weights for size in tensor.shape.numpy())]):
        shapes = [_likely_shape(spec, last) for spec in inputs]
        # Off centre and not of unit spread, so that a norm which does nothing is noticed.
        yield {
            spec.name: random.normal(0.3, 0.7, shape).astype(spec.dtype)
            for spec, shape in zip(inputs, shapes, strict=True)
        }


def _likely_shape(spec: Input, last: int) -> list[int]:
    declared = ("rows", "columns") if spec.shape is None else spec.shape
    return [
        dim if isinstance(dim, int) else last if axis == len(declared) - 1 else _OPEN_SIZE
        for axis, dim in enumerate(declared)
    ]
