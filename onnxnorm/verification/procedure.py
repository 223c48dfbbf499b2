"""Compares two models' outputs or, where that would prove nothing, the pieces in which they differ."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import onnx_ir as ir

from ..errors import OnnxNormError
from ..files import StrPath, load
from ..ops.graphs import all_nodes, our_operator
from .comparison import Difference, Judge, is_informative, severity
from .excerpts import names
from .guesses import Scale
from .inputs import CannotGuessError, GivenInputs, Sample, Signature
from .outcome import MismatchError, Verification
from .pieces import Piece, find_pieces, is_fast, is_random, rounding_bound
from .piecewise import check_piece, check_rest, observe, pin_random_numbers
from .sessions import RunError, Session, session_options

# Odd lengths reach the kernels' tails; the second serves models that only take a batch of one.
_SCALES = (Scale(batch=2, sequence=19), Scale(batch=1, sequence=8))


def verify(
    a: StrPath,
    b: StrPath,
    *,
    inputs: GivenInputs = None,
    dims: Mapping[str, int] | None = None,
    shapes: Mapping[str, Sequence[int]] | None = None,
    tolerance: float | None = None,
    progress: Callable[[str], None] | None = None,
) -> Verification:
    """Checks that the model file `b` computes what `a` does, and raises `MismatchError` if it does not.

    `a` runs without onnxruntime's optimisations, and `b` as a user would run it. The result says how much
    could be compared; `str` of it is a sentence for the user.

    Args:
        inputs: An .npz file or a mapping with some or all of the inputs. The others are generated.
        dims: Sizes of open dimensions, by name.
        shapes: Shapes of inputs, by name.
        tolerance: The relative L2 error to accept. By default it follows from the models' arithmetic.
        progress: Called with a description of each step as it starts.
    """
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise OnnxNormError(f"the tolerance must be a finite number of at least 0, not {tolerance}")
    verifier = _Verifier(a, b, inputs is not None, tolerance, progress or (lambda step: None))
    try:
        signature = Signature(verifier.original)
        samples = {str(s): s for s in (signature.sample(scale, inputs, dims, shapes) for scale in _SCALES)}
        trials = verifier.run_original(list(samples.values()))
    except CannotGuessError as error:
        return verifier.compare_pieces(str(error))
    if random := next(filter(is_random, all_nodes(verifier.original)), None):
        return verifier.compare_pieces(f"it draws random numbers ({random.op_type})", trials[0].sample)
    return verifier.compare_outputs(trials)


class _Trial(NamedTuple):
    sample: Sample
    expected: dict[str, Any]


class _Verifier:
    def __init__(
        self, a: StrPath, b: StrPath, given: bool, tolerance: float | None, progress: Callable[[str], None]
    ) -> None:
        self._a, self._b, self._given, self._progress = a, b, given, progress
        self._source = "the given inputs" if given else "generated inputs"
        self.original, self._converted = load(a), load(b)
        _require_same_interface(self.original, self._converted)
        nodes = list(all_nodes(self._converted))
        self._ours = list(filter(our_operator, nodes))
        self._judge = Judge(rounding_bound(self._ours or nodes), tolerance)

    @cached_property
    def _pieces(self) -> list[Piece]:
        return find_pieces(self.original, self._converted)

    def run_original(self, samples: list[Sample]) -> list[_Trial]:
        """The samples on which the original gives something to compare: at least one."""
        self._progress("Running the original")
        try:
            session = Session(self._a, session_options(optimize=False))
        except RunError as error:
            raise CannotGuessError(f"onnxruntime cannot load the original ({error})") from error
        trials, reason = [], f"the original's outputs are empty, zero or NaN on {self._source}"
        for sample in samples:
            try:
                trials.append(_Trial(sample, session.run(sample.feeds)))
            except RunError as error:
                reason = f"the original fails on generated inputs, so pass --inputs or --dim ({error})"
                if self._given:
                    raise OnnxNormError(f"{os.fspath(self._a)} fails on the given inputs: {error}") from error
        if informative := [trial for trial in trials if is_informative(trial.expected)]:
            return informative
        raise CannotGuessError(reason)

    def compare_outputs(self, trials: list[_Trial]) -> Verification:
        self._progress("Running the converted model")
        difference, _ = self._worst(self._b, trials)
        if not difference.acceptable:
            noise, _ = self._worst(self._a, trials)
            optimized = difference
            difference, sample = self._worst(self._b, trials, optimize=False)
            if not difference.acceptable:
                return self._blame_rounding(difference, sample, noise)
            if not _is_optimizers_doing(optimized, noise):
                raise MismatchError(f"the models differ once onnxruntime optimises them: {optimized}")

        if difference.discrete:  # a few labels can agree by luck
            pieces, observed = self._pieces, observe(self.original, self._pieces, trials[0].sample.feeds)
        elif any(node.graph is not self._converted.graph for node in self._ours):
            # The inputs may not have reached what is in a branch or a loop.
            pieces, observed = [piece for piece in self._pieces if piece.nested], {}
        else:
            pieces, observed = [], {}
        checked, unchecked = self._check(pieces, observed)
        inputs = f"{self._source} with {' and with '.join(str(trial.sample) for trial in trials)}"
        return Verification(
            "outputs", difference.error, difference.bound, inputs, "", len(checked), unchecked
        )

    def compare_pieces(self, reason: str, sample: Sample | None = None) -> Verification:
        """With a `sample`, the original supplies each piece's inputs, and the rest is checked as well."""
        observed: dict[str, Any] = {}
        inputs = "random values"
        if sample is not None:
            self._progress("Checking what lies between the replaced pieces")
            pin_random_numbers(self.original)
            pin_random_numbers(self._converted)
            observed = observe(self.original, self._pieces, sample.feeds)
            check_rest(self._converted, self._pieces, sample.feeds, observed, self._judge)
            inputs = f"the values that reach it from {self._source} with {sample}"
        checked, unchecked = self._check(self._pieces, observed)
        if not checked:
            return Verification("nothing", reason=reason, unchecked=unchecked)
        worst = max(checked, key=severity)
        return Verification("pieces", worst.error, worst.bound, inputs, reason, len(checked), unchecked)

    def _blame_rounding(self, difference: Difference, sample: Sample, noise: Difference) -> Verification:
        """If every piece and all between them is right, differing outputs can only be amplified rounding."""
        message = f"the outputs differ on {self._source} with {sample}: {difference}"
        if any(map(is_fast, self._ours)) and noise.acceptable and not difference.discrete:
            raise MismatchError(f"{message}; use full precision, or accept the error with --tolerance")
        if self._judge.tolerance is not None or not self._ours:
            raise MismatchError(message)
        reason = f"it amplifies rounding, so that {difference}"
        if not noise.acceptable and not noise.fault:
            reason += f"; onnxruntime's own optimisations move the original by {noise.error:.1e}"
        try:
            outcome = self.compare_pieces(reason, sample)
        except MismatchError as error:
            raise MismatchError(f"{message}, because {error}") from error
        if outcome.scope == "nothing" or outcome.unchecked:
            raise MismatchError(message)
        return outcome

    def _worst(self, path: StrPath, trials: list[_Trial], optimize: bool = True) -> tuple[Difference, Sample]:
        try:
            session = Session(path, session_options(optimize=optimize))
            found = [(self._judge.compare(t.expected, session.run(t.sample.feeds)), t.sample) for t in trials]
        except RunError as error:
            if not optimize:
                raise MismatchError(f"the second model fails where the original runs: {error}") from error
            output = next(iter(trials[0].expected))
            return Difference(output, math.inf, 0.0, fault=f"cannot be computed ({error})"), trials[0].sample
        return max(found, key=lambda pair: severity(pair[0]))

    def _check(
        self, pieces: list[Piece], observed: dict[str, Any]
    ) -> tuple[list[Difference], tuple[str, ...]]:
        """The differences of the pieces that could be checked, and the names of the others."""
        checked, unchecked = [], []
        for number, piece in enumerate(pieces, 1):
            self._progress(f"Checking piece {number} of {len(pieces)}")
            if difference := check_piece(piece, observed, self._judge.tolerance):
                checked.append(difference)
            else:
                unchecked.append(piece.name)
        return checked, tuple(unchecked)


def _is_optimizers_doing(difference: Difference, noise: Difference) -> bool:
    """Whether a difference that only onnxruntime's optimisations bring is no fault of the conversion: it is
    within reach of another order of additions, or they do the like, `noise`, to the original."""
    if difference.discrete or difference.error <= 10 * difference.bound:
        return True
    return not noise.acceptable and (bool(noise.fault) or not difference.fault)


def _require_same_interface(a: ir.Model, b: ir.Model) -> None:
    def interface(graph: ir.Graph) -> dict[str, list[str]]:
        inputs = names(value for value in graph.inputs if not value.is_initializer())
        return {"inputs": sorted(inputs), "outputs": sorted(names(graph.outputs))}

    for (what, first), second in zip(interface(a.graph).items(), interface(b.graph).values(), strict=True):
        if first != second:
            raise MismatchError(
                f"the models have different {what}: {', '.join(first)} and {', '.join(second)}"
            )
