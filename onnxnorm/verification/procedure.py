"""Compares two models' outputs and insides or, where that would prove nothing, the pieces one by one."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import onnx_ir as ir

from ..converter.dequantizing import dequantize, is_quantised, unsign_weights
from ..converter.widening import widen
from ..files import StrPath, fits_one_file, load, write_scratch
from ..ops.graphs import all_nodes, is_random, our_operator
from ..ops.layouts import expose
from ..ops.skipping import keep_padding, skips_rows
from ..support.errors import OnnxNormError, explained
from ..support.scratch import scratch_folder
from ..trials.comparison import BOUNDS, PRECISION_BOUNDS, Judge, Results, is_informative, severity
from ..trials.inputs import CannotGuessError, GivenInputs, Interface
from ..trials.sessions import Outputs, RunError, Session, session_options
from .branches import along, routes
from .excerpts import names
from .interior import Interior, pin_random_numbers
from .likeness import Likeness, likeness
from .outcome import MismatchError, Verification
from .outputs import Comparison, Observation
from .padding import Padding
from .pieces import Twins, find_pieces, is_narrow, name_nodes, precision_of, rounding_bound
from .piecewise import Agreement, check_piece
from .samples import Request, Trial, caches_among, run_trials
from .sensitivity import costliest
from .steps import Steps
from .stock import run_without_plugin

_LUCK = 10  # by how much one error may move the outputs more than another of its size
_ROUNDINGS_IN_BOUND = 100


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
    with verifier(a, b, Request(inputs, dims, shapes), tolerance, progress) as checking:
        return checking.run()


@contextmanager
def verifier(
    a: StrPath, b: StrPath, request: Request, tolerance: float | None, progress: Callable[[str], None] | None
) -> Iterator["Verifier"]:
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise OnnxNormError(f"the tolerance must be a finite number of at least 0, not {tolerance}")
    with (
        explained(f"{os.fspath(a)} or {os.fspath(b)}"),
        scratch_folder() as folder,
    ):
        yield Verifier(a, b, request, tolerance, progress or (lambda step: None), folder)


class Verifier:
    def __init__(
        self,
        a: StrPath,
        b: StrPath,
        request: Request,
        tolerance: float | None,
        progress: Callable[[str], None],
        scratch: Path,
    ) -> None:
        self._a, self._b, self._request, self._progress = a, b, request, progress
        self._source = "generated inputs" if request.inputs is None else "the given inputs"
        self._original, self._converted = load(a), load(b)
        _require_same_interface(self._original, self._converted)
        # What a quantised file was meant to compute is known best with its inputs not rounded.
        staying = {
            name for node in all_nodes(self._converted) for name in names(node.outputs) if is_quantised(node)
        }

        def is_replaced(node: ir.Node) -> bool:
            return node.outputs[0].name not in staying

        self._quantised: StrPath | None = None
        if dequantize(self._original, is_replaced):
            unsign_weights(quantised := load(a), is_replaced)
            self._quantised = write_scratch(quantised, scratch / "quantised")
            self._a = write_scratch(self._original, scratch)
            self._original = load(self._a)
        self._worst: Observation | None = None
        self._signature, self._padding = Interface(self._original), Padding(self._converted)
        self._skips = any(map(skips_rows, self._converted.graph))
        # The file runs as it is, but its insides can be compared only with every row, and in one layout.
        for model in (self._original, self._converted):
            keep_padding(model)
            expose(model)
        nodes = list(all_nodes(self._converted))
        self._ours = list(filter(our_operator, nodes))
        name_nodes(self._ours)
        # The file runs as it is, but what is cut out of it must not round to float16 at the cuts.
        floor = BOUNDS["float16"] if widen(self._original) else 0.0
        self._judge = Judge(max(floor, rounding_bound(self._ours or nodes)), tolerance)
        self.narrow = {node.name or "" for node in self._ours if is_narrow(node)}
        self._is_int8 = "int8" in map(precision_of, self._ours)
        if self._is_int8:
            self._judge = self._judge._replace(
                caches=caches_among(names(self._original.graph.outputs), self._signature.inputs)
            )
        self._agreements: dict[str, Agreement | None] = {}
        """For each piece that was tried on its own: None if no inputs were found."""
        self._seen: set[str] = set()
        """The pieces whose results were right inside the whole model."""

    def costliest(self) -> set[str]:
        """After a mismatch, those of the `narrow` nodes that might mend it by taking more bits."""
        if self._worst is None:
            return set()
        difference, trial = self._worst
        scores = (node.inputs[0] for node in Steps.of(self._converted.graph).first)
        excess = 2.0 if difference.discrete or not difference.bound else difference.error / difference.bound
        watched = names([*self._original.graph.outputs, *scores])
        return costliest(next(self._interiors([trial])), self._judge, watched, min(max(excess, 1), 1e3))

    def run(self) -> Verification:
        try:
            trials, reason = self._run_original(), ""
        except CannotGuessError as error:
            trials, reason = [], str(error)
        with ThreadPoolExecutor(1) as beside:
            feeds = [trial.sample.feeds for trial in trials]
            stock = cache(lambda: beside.submit(run_without_plugin, self._a, self._b, feeds))
            if self._ours and not fits_one_file(self._converted):  # it is too large to be loaded twice
                stock().result()
            elif self._ours and not self.narrow:  # which may well need another attempt
                stock()
            if trials and (random := next(filter(is_random, all_nodes(self._original)), None)):
                reason = f"it draws random numbers ({random.op_type})"
                pin_random_numbers(self._original)
                pin_random_numbers(self._converted)
            outcome = self._by_pieces(reason, trials) if reason else self._by_outputs(trials, stock)
            if self._ours:
                stock().result()
        if self._quantised:
            outcome = replace(outcome, inputs=f"{outcome.inputs}, against the original's weights in float32")
        if self._padding.flags:
            outcome = replace(outcome, inputs=f"{outcome.inputs}, at the real positions")
        return outcome

    def _run_original(self) -> list[Trial]:
        samples = self._request.samples(self._signature)
        self._progress("Running the original")
        try:
            session = Session(self._a, session_options(optimize=False))
        except RunError as error:
            raise CannotGuessError(f"onnxruntime cannot load the original ({error})") from error
        trials = run_trials(session, self._signature, self._request, samples)
        return [it._replace(expected=self._padding.applied(it.expected, it.sample.feeds)) for it in trials]

    def _by_outputs(
        self, trials: list[Trial], stock: Callable[[], Future[list[Outputs] | None]]
    ) -> Verification:
        if self._quantised:
            self._hold_to_quantised(self._quantised, trials)
        self._progress("Running the converted model")
        comparison = Comparison(
            (self._a, self._b), (self._original, self._converted), trials, self._judge, self._padding
        )
        found = self._worst = comparison.worst()
        self._judge = comparison.judge
        if self._ours and found.difference.acceptable:
            stock()
        scored = zip(trials, comparison.scores, strict=True)
        if not found.difference.acceptable:
            outcome = self._explain(found, comparison)
        elif any(is_informative({**trial.expected, **scores}) for trial, (scores, _) in scored):
            outcome = self._agreed(found, comparison)
        else:
            outcome = self._by_pieces(f"its outputs are saturated, constant or NaN on {self._source}", trials)
        self._progress("Running it without the plugin")
        if self._ours and (results := stock().result()):
            comparison.check_without_plugin(results, found.difference.acceptable)
        return outcome

    def _hold_to_quantised(self, path: StrPath, trials: list[Trial]) -> None:
        """The result must be no further off than the file itself is, on a CPU where it does not saturate."""
        session = Session(path, session_options(optimize=False))
        results = (self._padding.applied(session.run(it.sample.feeds), it.sample.feeds) for it in trials)
        found = (
            each
            for it, result in zip(trials, results, strict=True)
            for each in self._judge.differences(it.expected, result)
        )
        errors = [each.error for each in found if not each.discrete]
        own = float(f"{np.median(errors):.2g}") if errors else math.inf
        self._judge = self._judge._replace(floor=min(self._judge.floor, max(own, PRECISION_BOUNDS["fast"])))

    def _agreed(self, found: Observation, comparison: Comparison) -> Verification:
        """The outputs may not depend on every piece, so each must be seen to be right too."""
        self._progress("Comparing the values inside")
        for interior in self._interiors(sorted(comparison.trials, key=lambda trial: trial.size)):
            doubtful = interior.in_doubt(self._judge._replace(tolerance=None))
            self._seen |= {piece.name for piece in interior.pieces} - {piece.name for piece in doubtful}
            self._check(doubtful, interior.observed if doubtful else {})
        checked, unchecked = self._check_the_others()
        amplifier = comparison.steps.amplifier
        reason = amplifier and (
            f"it amplifies rounding at its {amplifier.op_type} nodes, so other inputs may move the outputs "
            "far more, as they may between two versions of onnxruntime"
        )
        inputs = f"{self._source} with {' and with '.join(str(trial.sample) for trial in comparison.trials)}"
        error, bound = found.difference.error, found.difference.bound
        pairs = [
            (trial.expected, it) for trial, it in zip(comparison.trials, comparison.results, strict=False)
        ]
        alike = likeness(pairs) if pairs and self._is_int8 else Likeness()
        return Verification("outputs", error, bound, inputs, reason or "", len(checked), unchecked, *alike)

    def _by_pieces(self, reason: str, trials: list[Trial]) -> Verification:
        """The original supplies each piece's inputs, if it runs, and the rest is checked as well."""
        for interior in self._interiors(trials):
            self._progress("Checking what lies between the replaced pieces")
            interior.check_rest(self._judge)
            self._check(interior.pieces, interior.observed)
        checked, unchecked = self._check_the_others()
        if not checked:
            return Verification("nothing", reason=reason, unchecked=unchecked)
        worst = max((each.difference for each in checked), key=severity)
        inputs = (
            f"the values that reach it from {self._source} with {trials[0].sample}"
            if trials
            else "random values"
        )
        return Verification("pieces", worst.error, worst.bound, inputs, reason, len(checked), unchecked)

    def _explain(self, found: Observation, comparison: Comparison) -> Verification:
        """Outputs may differ only if every piece is right and the model is shown to be the cause."""
        difference, trial = found
        message = f"the outputs differ on {self._source} with {trial.sample}: {difference}"
        if difference.spoilt or not self._ours:
            raise MismatchError(message)
        if self._skips:
            comparison.check_skipping(trial)
        is_score = difference.output in names(node.inputs[0] for node in comparison.steps.first)
        stepped = not is_score and (difference.discrete or bool(comparison.steps.inner))
        is_rounded = any(precision_of(node) != "full" for node in self._ours)
        remedy = "; use full precision, or accept the error with --tolerance" * is_rounded
        if self._judge.tolerance is not None or (remedy and not stepped and comparison.noise.acceptable):
            raise MismatchError(message + remedy)
        try:
            outcome = self._by_pieces("", [trial, *comparison.trials])
        except MismatchError as error:
            raise MismatchError(f"{message}, because {error}") from error
        if (label := comparison.changed_label()) and not comparison.are_near_ties(label):
            raise MismatchError(
                f"the labels differ on {self._source} with {label.trial.sample}: {label.difference}{remedy}"
            )
        if outcome.scope == "nothing" or outcome.unchecked:
            raise MismatchError(message)

        noise = comparison.noise
        if not (stepped or not noise.acceptable or self._responds_alike(found)):
            raise MismatchError(message)
        agreements = filter(None, self._agreements.values())
        if difference.discrete:
            reason = f"rounding decides between near ties, so that {difference}"
        elif any(each.distance > each.difference.bound for each in agreements):
            reason = f"onnxruntime is no closer to a float64 result than we are, and {difference}"
        else:
            reason = f"it amplifies rounding, so that {difference}"
        if not noise.acceptable and not noise.fault:
            reason += f"; onnxruntime's own optimisations move the original by {noise.error:.1e}"
        return replace(outcome, reason=reason)

    def _responds_alike(self, found: Observation) -> bool:
        """Whether random errors as large as the pieces' move the original about as much."""
        interior, errors = next(self._interiors([found.trial])), dict[str, float]()
        for piece in interior.pieces:
            distance = agreement.distance if (agreement := self._agreements.get(piece.name)) else 0.0
            if math.isinf(distance):  # the original piece overflows, and ours does not
                return True
            rounding = self._judge.floor / _ROUNDINGS_IN_BOUND
            errors |= dict.fromkeys(names(piece.original.outputs), _LUCK * max(distance, rounding))
        try:
            disturbed = self._padding.applied(interior.disturbed(errors), found.trial.sample.feeds)
            moved = self._judge.compare(found.trial.expected, disturbed)
        except RunError:
            return False
        return bool(moved.fault) or moved.error >= min(found.difference.error, 1) / _LUCK

    def _interiors(self, trials: Sequence[Trial]) -> Iterator[Interior]:
        """One for each way through the model's branches, on the first trial that takes it."""
        if not trials or not self._ours:
            return
        taken = routes(self._original, self._converted, [trial.sample.feeds for trial in trials])
        for route in dict.fromkeys(taken):
            sample = trials[taken.index(route)].sample
            yield Interior(along(self._original, route), along(self._converted, route), sample)

    def _check(self, pieces: Sequence[Twins], observed: Results) -> None:
        for number, piece in enumerate(pieces, 1):
            self._progress(f"Checking piece {number} of {len(pieces)}")
            agreement = check_piece(piece, observed, self._judge.tolerance)
            self._agreements[piece.name] = agreement or self._agreements.get(piece.name)

    def _check_the_others(self) -> tuple[list[Agreement], tuple[str, ...]]:
        """Tries the pieces that no sample reached. Gives all agreements, and the pieces without one."""
        covered = self._seen | self._agreements.keys()
        if len(covered) < len(self._ours):
            self._check(
                [p for p in find_pieces(self._original, self._converted) if p.name not in covered], {}
            )
        unchecked = (name for name, it in self._agreements.items() if not it and name not in self._seen)
        return list(filter(None, self._agreements.values())), tuple(unchecked)


def _require_same_interface(a: ir.Model, b: ir.Model) -> None:
    def interface(graph: ir.Graph) -> dict[str, list[str]]:
        inputs = names(value for value in graph.inputs if not value.is_initializer())
        return {"inputs": sorted(inputs), "outputs": sorted(names(graph.outputs))}

    for (what, first), second in zip(interface(a.graph).items(), interface(b.graph).values(), strict=True):
        if first != second:
            raise MismatchError(
                f"the models have different {what}: {', '.join(first)} and {', '.join(second)}"
            )
