"""Runs the converted model as its users will, and compares what they see and the scores that decide it."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ..files import StrPath
from ..trials.comparison import FEW, Difference, Judge, Results, arrays, is_float, severity
from ..trials.sessions import Outputs, RunError, Session, session_options
from .excerpts import Excerpt, names
from .outcome import MismatchError
from .padding import Padding
from .piecewise import rounded_like
from .samples import Trial, shuffled
from .steps import Steps, as_seen_by

_SHUFFLES = 8
_ANOTHER_ORDER = 10  # bounds, by which onnxruntime's own fusions may move a result
_NEAR_TIES = 0.02  # the share of labels that can plausibly be decided by rounding


class Observation(NamedTuple):
    difference: Difference
    trial: Trial


def _are_few(labels: Difference) -> bool:
    return not labels.fault and round(labels.error * labels.size) <= max(1, _NEAR_TIES * labels.size)


class Comparison:
    def __init__(
        self,
        paths: tuple[StrPath, StrPath],
        models: tuple[ir.Model, ir.Model],
        trials: list[Trial],
        judge: Judge,
        padding: Padding,
    ) -> None:
        self._padding = padding
        (self._a, self._b), self._models, self.trials, self.judge = paths, models, trials, judge
        self.steps = Steps.of(models[1].graph)

    def worst(self) -> Observation:
        """Among the outputs and what the first steps read. It is no fault of onnxruntime's optimiser."""
        found = self._worst(results := self._run(self._b))
        self.results = results if isinstance(results, list) else []
        if not found.difference.acceptable and (magnitudes := self._usual_magnitudes(found)):
            self.judge = self.judge._replace(magnitudes=magnitudes)
            found = self._worst(results)
        if found.difference.acceptable:
            return found
        plain = self._worst(self._unoptimised)
        if plain.difference.acceptable and not self._is_optimisers_doing(found.difference):
            raise MismatchError(f"the models differ once onnxruntime optimises them: {found.difference}")
        return plain

    @cached_property
    def noise(self) -> Difference:
        """What onnxruntime's own optimisations do to the original."""
        results = self._run(self._a)
        if isinstance(results, list):
            results = [
                self._padding.applied(it, trial.sample.feeds)
                for it, trial in zip(results, self.trials, strict=True)
            ]
        return self._worst_output(results).difference

    @cached_property
    def scores(self) -> list[tuple[Results, Results]]:
        """For each trial, the floats that the steps read: in the original, and in the converted model."""
        values = [ir.convenience.create_value_mapping(m.graph, include_subgraphs=False) for m in self._models]
        shared = [
            name for name in dict.fromkeys(names(n.inputs[0] for n in self.steps.nodes)) if name in values[0]
        ]
        feeds = [trial.sample.feeds for trial in self.trials]
        if not shared:
            return [({}, {})] * len(feeds)
        expected, actual = (
            Excerpt(model, feeds[0], [known[name] for name in shared]).run_each(feeds)
            for model, known in zip(self._models, values, strict=True)
        )
        floats = [
            {name: it for name, it in each.items() if all(map(is_float, arrays(it)))} for each in actual
        ]
        return [(rounded_like(a, b), b) for a, b in zip(expected, floats, strict=True)]

    def check_skipping(self, trial: Trial) -> None:
        """The pieces are tried on all rows, so they cannot excuse a row that was wrongly left out."""
        model, feeds = self._models[1], trial.sample.feeds
        whole = self._padding.applied(Excerpt(model, feeds, list(model.graph.outputs)).run(feeds), feeds)
        skipping = self._unoptimised[[each is trial for each in self.trials].index(True)]
        own, total = (self.judge.compare(it, skipping) for it in (whole, trial.expected))
        if (
            not own.acceptable
            and self.judge.compare(trial.expected, whole).error < total.error / _ANOTHER_ORDER
        ):
            raise MismatchError(
                f"skipping rows changes the result with {trial.sample}: {own}; use --skip dead_rows"
            )

    def are_near_ties(self, found: Observation) -> bool:
        """Whether few labels changed, and every choice was made among scores that agree within the bound."""
        if not _are_few(found.difference):
            return False
        seen = [
            self.judge.compare(*({name: as_seen_by(node, np.asarray(side[name]))} for side in pair))
            for pair in self.scores
            for node in self.steps.nodes
            for name in names(node.inputs[:1])
            if name in pair[0]
        ]
        return bool(seen) and all(each.acceptable for each in seen)

    def changed_label(self) -> Observation | None:
        found = self._observations(self._unoptimised)
        changed = [each for each in found if each.difference.discrete and not each.difference.acceptable]
        return max(changed, key=lambda each: each.difference.error, default=None)

    def check_without_plugin(self, results: list[Outputs], agrees: bool) -> None:
        """Where the model does not agree with the plugin either, it only must not be spoilt."""
        difference = self._worst_output(results).difference
        if (
            (difference.spoilt or agrees)
            and not difference.acceptable
            and not self._is_optimisers_doing(difference)
        ):
            raise MismatchError(f"the models differ without the plugin: {difference}")

    def _is_optimisers_doing(self, difference: Difference) -> bool:
        """Whether it is within reach of another order of additions, or they do the like to the original."""
        close = (
            _are_few(difference)
            if difference.discrete
            else difference.error <= _ANOTHER_ORDER * difference.bound
        )
        if close or (self.steps.inner and not difference.spoilt):
            return True
        return not self.noise.acceptable and (bool(self.noise.fault) or not difference.fault)

    def _worst(self, results: list[Outputs] | RunError) -> Observation:
        first = set(names(node.inputs[0] for node in self.steps.first))
        of_scores = [
            Observation(difference, trial)
            for trial, (expected, actual) in zip(self.trials, self.scores, strict=True)
            for difference in self.judge.differences({n: expected[n] for n in expected if n in first}, actual)
        ]
        return max([self._worst_output(results), *of_scores], key=lambda each: severity(each.difference))

    def _worst_output(self, results: list[Outputs] | RunError) -> Observation:
        nothing = Observation(Difference("", 0.0, self.judge.floor), self.trials[0])
        return max(self._observations(results), key=lambda each: severity(each.difference), default=nothing)

    def _observations(self, results: list[Outputs] | RunError) -> list[Observation]:
        if isinstance(results, RunError):
            output = next(iter(self.trials[0].expected))
            return [
                Observation(
                    Difference(output, math.inf, 0.0, fault=f"cannot be computed ({results})"), self.trials[0]
                )
            ]
        pairs = zip(self.trials, results, strict=True)
        return [
            Observation(each, trial)
            for trial, got in pairs
            for each in self.judge.differences(trial.expected, got)
        ]

    @cached_property
    def _unoptimised(self) -> list[Outputs]:
        if isinstance(results := self._run(self._b, optimize=False), RunError):
            raise MismatchError(f"the second model fails where the original runs: {results}") from results
        return results

    def _run(self, path: StrPath, optimize: bool = True) -> list[Outputs] | RunError:
        try:
            session = Session(path, session_options(optimize=optimize))
            return [session.run(trial.sample.feeds) for trial in self.trials]
        except RunError as error:
            return error

    def _usual_magnitudes(self, found: Observation) -> dict[str, float]:
        """Of the results that have only a few elements, going by other inputs like those at hand."""
        if found.difference.size >= FEW or found.difference.fault or found.difference.discrete:
            return {}
        original, feeds = self._models[0], found.trial.sample.feeds
        known = ir.convenience.create_value_mapping(original.graph, include_subgraphs=False)
        results = {**found.trial.expected, **self.scores[0][0]}
        few = [
            name
            for name, it in results.items()
            if isinstance(it, np.ndarray) and is_float(it) and 0 < it.size < FEW
        ]
        others = [shuffled(feeds, seed) for seed in range(_SHUFFLES)]
        try:
            seen = Excerpt(original, feeds, [known[name] for name in few]).run_each(others) if few else []
        except RunError:
            return {}
        seen += [trial.expected for trial in self.trials]
        sizes = {
            name: [np.abs(np.asarray(each[name], np.float64)).mean() for each in seen if name in each]
            for name in few
        }
        return {name: float(np.nan_to_num(np.median(sizes[name]), posinf=0)) for name in few}
