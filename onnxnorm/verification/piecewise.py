"""Checks one replaced piece on its own, so that no other piece's rounding reaches it."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..trials.comparison import BOUNDS, FEW, Difference, Judge, Results, arrays, is_float, is_informative
from ..trials.inputs import Input
from ..trials.sessions import Output, RunError
from .excerpts import Excerpt, names
from .outcome import MismatchError
from .pieces import Twins
from .reference import evaluate_exactly

_OPEN_SIZE = 4
_AS_ACCURATE = 3  # two orders of addition seldom differ by more in their errors


class Agreement(NamedTuple):
    difference: Difference
    """From the original piece or, where that is the less accurate, from its float64 result."""
    distance: float
    """The relative error against the original piece, in either case."""


def check_piece(piece: Twins, observed: Results, tolerance: float | None) -> Agreement | None:
    """None if no inputs were found on which the original piece shows anything."""
    judge, doubt = Judge(piece.bound, tolerance), None
    for values in _candidate_inputs(piece, observed):
        rounded = _unless_it_fails(Excerpt.run, piece.original, values)
        expected = rounded or _unless_it_fails(evaluate_exactly, piece.original, values)
        if expected is None or not is_informative(expected):
            continue
        try:
            actual = piece.converted.run(values)
        except RunError as error:
            raise MismatchError(f"{piece.name!r} fails where the original runs: {error}") from error

        difference = judge.compare(rounded_like(expected, actual), actual)
        if difference.acceptable:
            return Agreement(difference, difference.error)
        # The original may be the one that is off: its sums lose digits, and E[x²] - E[x]² cancels.
        if rounded and (exact := _unless_it_fails(evaluate_exactly, piece.original, values)):
            ours, theirs = (judge.compare(rounded_like(exact, each), each) for each in (actual, rounded))
            if ours.acceptable or (not theirs.fault and ours.error <= _AS_ACCURATE * theirs.error):
                return Agreement(ours, difference.error)
        doubt = MismatchError(f"{piece.name!r} differs from what it replaced: {difference}")
        if values is not observed or difference.size >= FEW or difference.fault:
            break
    if doubt:
        raise doubt
    return None


def rounded_like(expected: Results, actual: Results) -> Results:
    """Those of the expected results that `actual` has, in its floating-point types."""

    def rounded(name: str) -> Output:
        wanted, found = expected[name], actual[name]
        if isinstance(wanted, np.ndarray) and isinstance(found, np.ndarray) and is_float(wanted):
            return wanted.astype(found.dtype, copy=False) if is_float(found) else wanted
        return wanted

    with np.errstate(over="ignore"):
        return {name: rounded(name) for name in actual}


def _unless_it_fails(
    run: Callable[[Excerpt, Results], Results], excerpt: Excerpt, values: Results
) -> Results | None:
    with contextlib.suppress(RunError):
        return run(excerpt, values)
    return None


def is_exercised(piece: Twins, observed: Results) -> bool:
    """Whether the values that it saw would show a fault in it: a product with zeros does not."""
    needed = names([*piece.original.inputs, *piece.converted.inputs, *piece.original.outputs])
    if piece.nested or not set(needed) <= observed.keys():
        return False
    x = [observed[name] for name in names(piece.node.inputs[:1]) if name in observed]
    results = {name: observed[name] for name in names(piece.original.outputs)}
    return all(array.any() for array in arrays(x)) and is_informative(results)


def _candidate_inputs(piece: Twins, observed: Results) -> Iterator[Results]:
    """The values that the piece saw in the original, then random ones of those or of likely shapes."""
    if is_exercised(piece, observed):
        yield observed
    inputs = [Input.of(value) for value in piece.converted.inputs]
    needed = set(names([*piece.original.inputs, *piece.converted.inputs]))
    random = np.random.default_rng(0)

    def draw(shape: Sequence[int], dtype: np.dtype | None) -> np.ndarray:
        # Off centre and not of unit spread, so that a norm which does nothing is noticed.
        return random.normal(0.3, 0.7, shape).astype(dtype)

    if not piece.nested and needed <= observed.keys():
        seen = {name: observed[name] for name in sorted(needed)}
        yield {
            name: draw(it.shape, it.dtype) if isinstance(it, np.ndarray) and is_float(it) and it.ndim else it
            for name, it in seen.items()
        }
    if len(needed) > len(inputs) or any(
        spec.dtype is None or spec.dtype.name not in BOUNDS for spec in inputs
    ):
        return
    # An open last dimension may have to match one of the weights'.
    weights = [value.const_value for value in piece.original.initializers if value.const_value is not None]
    for last in dict.fromkeys([_OPEN_SIZE, *(size for tensor in weights for size in tensor.shape.numpy())]):
        yield {spec.name: draw(_likely_shape(spec, last), spec.dtype) for spec in inputs}


def _likely_shape(spec: Input, last: int) -> list[int]:
    declared = ("rows", "columns") if spec.shape is None else spec.shape
    return [
        dim if isinstance(dim, int) else last if axis == len(declared) - 1 else _OPEN_SIZE
        for axis, dim in enumerate(declared)
    ]
