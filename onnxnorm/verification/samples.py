"""The inputs that a model is verified on: plain ones, and those made from them to reach its other uses."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..support.errors import OnnxNormError
from ..trials.guesses import CACHE_SWITCH, Scale, is_padding_mask, kind_of_dimension
from ..trials.inputs import CannotGuessError, GivenInputs, Interface, Sample, read_inputs
from ..trials.padding import masks_in
from ..trials.sessions import Feeds, Outputs, RunError, Session

# Odd lengths reach the kernels' tails; the second serves models that only take a batch of one.
_SCALES = (Scale(batch=2, sequence=19), Scale(batch=1, sequence=8))
_WITH_RANDOM_CACHE = Scale(batch=2, sequence=1, past=7)
_SMALL_BATCH = 2
_TENSE = re.compile("(past|present)(_key_values)?|new_?|_out|cache")
_PER_TOKEN = re.compile("input_ids|inputs_embeds|token_type|position")


class Trial(NamedTuple):
    sample: Sample
    expected: Outputs

    @property
    def size(self) -> int:
        return sum(array.size for array in self.sample.feeds.values())


@dataclass(frozen=True)
class Request:
    """What the user chose."""

    inputs: GivenInputs = None
    dims: Mapping[str, int] | None = None
    shapes: Mapping[str, Sequence[int]] | None = None

    def samples(self, signature: Interface, scales: Sequence[Scale] = _SCALES) -> list[Sample]:
        given = read_inputs(self.inputs)
        return list(
            {
                str(s): s
                for s in (signature.sample(scale, given, self.dims, self.shapes) for scale in scales)
            }.values()
        )


def run_trials(
    session: Session, signature: Interface, request: Request, samples: list[Sample]
) -> list[Trial]:
    """At least one. A sample that the user did not give is dropped if the original fails on it."""
    trials: list[Trial] = []
    failures: list[RunError] = []

    def attempt(sample: Sample) -> None:
        try:
            trials.append(Trial(sample, session.run(sample.feeds)))
        except RunError as error:
            failures.append(error)

    for sample in samples:
        attempt(sample)
    if failures and request.inputs is not None:
        raise OnnxNormError(f"the original fails on the given inputs: {failures[0]}")
    for sample in _other_uses(trials[0], signature) if trials else ():
        attempt(sample)
    has_cache = "past" in map(kind_of_dimension, signature.dims)
    if has_cache and not any(_has_past(trial.sample) for trial in trials):
        with suppress(OnnxNormError):
            attempt(*request.samples(signature, [_WITH_RANDOM_CACHE]))
    if not trials:
        raise CannotGuessError(
            f"the original fails on generated inputs, so pass --inputs or --dim ({failures[0]})"
        )
    return trials


def shuffled(feeds: Feeds, seed: int) -> Feeds:
    """Other inputs of the same kind."""
    random = np.random.default_rng(seed)
    return {name: random.permutation(array.ravel()).reshape(array.shape) for name, array in feeds.items()}


def _other_uses(trial: Trial, signature: Interface) -> Iterator[Sample]:
    feeds = trial.sample.feeds
    flags = [name for name, array in feeds.items() if array.dtype == bool and array.size == 1]
    changes = {
        "padding": _padding(feeds),
        "a step on the cache that it returns": _next_step(trial),
        "the first of its batch": _first_of_batch(feeds, signature),
        **{f"{name} flipped": {name: np.asarray(~feeds[name])} for name in flags if name != CACHE_SWITCH},
    }
    return (
        replace(trial.sample, feeds=feeds | change, label=label)
        for label, change in changes.items()
        if change
    )


def _padding(feeds: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The last text loses a third of its tokens, and the first has a hole."""
    masks = {name: mask.copy() for name, mask in masks_in(feeds).items() if mask.shape[1] > 2 and mask.all()}
    for mask in masks.values():
        mask[-1:, -(mask.shape[1] // 3) :] = mask[:1, 1] = 0
    return masks


def caches_among(outputs: Iterable[str], inputs: Iterable[str]) -> frozenset[str]:
    """Those that a decoder takes back in its next step."""
    taken = {_TENSE.sub("", name) for name in inputs if _TENSE.search(name)}
    return frozenset(
        name
        for name in outputs
        if "present" in name or (_TENSE.search(name) and _TENSE.sub("", name) in taken)
    )


def _next_step(trial: Trial) -> dict[str, np.ndarray]:
    """A decoder's inputs for one more token."""
    feeds = trial.sample.feeds
    returned = {_TENSE.sub("", name): array for name, array in trial.expected.items() if _TENSE.search(name)}
    caches = {name: returned.get(_TENSE.sub("", name)) for name in feeds if _TENSE.search(name)}
    step = {name: array for name, array in caches.items() if isinstance(array, np.ndarray) and array.size}
    for name, array in feeds.items() if step else ():
        if name == CACHE_SWITCH:
            step[name] = np.ones_like(array)
        elif "encoder" in name or not array.ndim:
            continue
        elif is_padding_mask(name, array.dtype):
            step[name] = np.concatenate([array, np.ones_like(array[..., -1:])], -1)
        elif _PER_TOKEN.search(name):
            last = array[..., -1:] if array.dtype.kind in "iu" else array[:, -1:]
            step[name] = np.ascontiguousarray(last + 1 if "position" in name else last)
    return step


def _first_of_batch(feeds: Mapping[str, np.ndarray], signature: Interface) -> dict[str, np.ndarray]:
    """Looking inside a model keeps all its values in memory, so that takes the smallest inputs."""
    shapes = {name: signature.inputs[name].shape for name in feeds}
    batched = [name for name, shape in shapes.items() if shape and isinstance(shape[0], str)]
    return {name: feeds[name][:_SMALL_BATCH] for name in batched if len(feeds[name]) > 4 * _SMALL_BATCH}


def _has_past(sample: Sample) -> bool:
    return any(array.size for name, array in sample.feeds.items() if _TENSE.search(name) and array.ndim > 2)
