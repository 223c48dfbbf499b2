"""Benchmarks model files over a sweep of shapes and thread counts."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from ..files import StrPath
from ..support.errors import OnnxNormError
from ..support.scratch import scratch_folder
from ..trials.comparison import Judge
from ..trials.footprint import measure_footprint
from ..trials.guesses import Scale
from ..trials.inputs import GivenInputs, Sample, read_inputs
from ..trials.padding import blanked, padded, share_of_padding
from ..trials.sessions import RunError, Session
from .contenders import Contender, as_given, conversions, stock_int8
from .machine import BUSY, Load
from .profile import time_by_operator
from .results import Benchmark, Interrupted, Result
from .timing import race

DEFAULT_SCALE = Scale(batch=1, sequence=64)
_MAX_THREADS = 1024

FixedShape = Sequence[int]


def benchmark(
    *models: StrPath | Sequence[StrPath],
    inputs: GivenInputs = None,
    dims: Mapping[str, int | Sequence[int]] | None = None,
    shapes: Mapping[str, FixedShape | Sequence[FixedShape]] | None = None,
    padding: float = 0.0,
    skip_padding: bool = False,
    threads: int | Sequence[int] = 0,
    budget: float = 4.0,
    profile: bool = False,
    progress: Callable[[str], None] | None = None,
) -> Benchmark:
    """Times models against the first of them, or a single one against its conversions.

    Every combination of `dims`, `shapes` and `threads` is a case. On Ctrl-C this raises `Interrupted`, a
    `KeyboardInterrupt` that carries the finished cases.

    Args:
        inputs: An .npz file or a mapping with some or all of the inputs. The others are generated.
        dims: A size, or several, for open dimensions, by name.
        shapes: A shape, or several, for inputs, by name.
        padding: The share of a generated batch that is padding, from 0 to below 1.
        skip_padding: Whether a single model is converted with that option.
        threads: An intra-op thread count, or several. 0 leaves it to onnxruntime.
        budget: The seconds to spend on timing each case.
        profile: Whether to measure the time by operator type as well.
        progress: Called with a description of each step as it starts.
    """
    paths = [
        path for model in models for path in ([model] if isinstance(model, str | os.PathLike) else model)
    ]
    counts = _choices("threads", threads)
    if not paths:
        raise OnnxNormError("there is no model to benchmark")
    if not 0 < budget < math.inf:
        raise OnnxNormError(f"the budget must be a positive number of seconds, not {budget}")
    if not 0 <= padding < 1:
        raise OnnxNormError(f"the share of padding must be at least 0 and below 1, not {padding}")
    if skip_padding and len(paths) > 1:
        raise OnnxNormError(
            "--skip-padding is for the conversions of a single model; these are timed as they are"
        )
    if not all(isinstance(count, Integral) and 0 <= int(count) <= _MAX_THREADS for count in counts):
        raise OnnxNormError(f"thread counts must be from 0 to {_MAX_THREADS}, not {threads}")

    report, progress = Benchmark(os.fspath(paths[0])), progress or (lambda step: None)
    arrays, sweep = read_inputs(inputs), list(product(_sweep(dims or {}, 0), _sweep(shapes or {}, 1)))
    try:
        with scratch_folder() as folder:
            contenders = as_given(paths)
            for sizes in sweep:  # a mistake in the last case should not wait for the first to be timed
                report.defaults |= _samples(contenders[:1], arrays, padding, *sizes)[0].defaults
            if len(contenders) == 1:
                contenders = _with_conversions(contenders[0], folder, skip_padding, report.notes, progress)
            cases = list(product(sweep, counts))
            for number, (sizes, count) in enumerate(cases, 1):
                step = partial(_announce, progress, f"Case {number} of {len(cases)}")
                samples = _samples(contenders, arrays, padding, *sizes)
                report.results += _measure(contenders, samples, count, budget, profile, step)
                if (last := report.results[-1]).busy >= BUSY:
                    report.notes.append(
                        f"The machine is busy: other processes took {last.busy:.0%} of its cores while "
                        f"{last.case} was timed, so those figures are not to be trusted."
                    )
    except KeyboardInterrupt:
        raise Interrupted(report) from None
    return report


def _announce(progress: Callable[[str], None], case: str, step: str) -> None:
    progress(f"{case}: {step}")


def _choices(name: str, value: Any, rank: int = 0) -> list[Any]:
    """One value, or several, as a list. A value is a number at rank 0, and a shape at rank 1."""
    several = np.iterable(value) and (rank == 0 or any(map(np.iterable, value)))
    if not (choices := list(value) if several else [value]):
        raise OnnxNormError(f"{name} needs at least one value")
    return choices


def _sweep(settings: Mapping[str, Any], rank: int) -> Iterator[dict[str, Any]]:
    for values in product(*(_choices(name, value, rank) for name, value in settings.items())):
        yield dict(zip(settings, values, strict=True))


def _with_conversions(
    original: Contender, folder: Path, skip_padding: bool, notes: list[str], progress: Callable[[str], None]
) -> list[Contender]:
    try:
        converted = conversions(original.path, folder, skip_padding, notes, progress)
    except OnnxNormError as error:
        notes.append(f"{original.label} is timed alone, as it cannot be converted: {error}")
        return [original]
    if not converted:
        notes.append(f"{original.label} is timed alone, as converting it replaces nothing.")
        return [original]
    is_float = converted[-1].label == "int8" and not original.quantised
    peer = stock_int8(original.path, folder) if is_float else None
    return [replace(original, label="original"), *converted, *filter(None, [peer])]


def _samples(
    contenders: list[Contender],
    arrays: dict[str, np.ndarray],
    padding: float,
    dims: dict[str, int],
    shapes: dict[str, FixedShape],
) -> list[Sample]:
    """The baseline must have every name that the user gave. The others take those that they have."""
    samples = [contenders[0].signature.sample(DEFAULT_SCALE, arrays, dims, shapes)]
    for signature in (contender.signature for contender in contenders[1:]):
        samples.append(
            signature.sample(
                DEFAULT_SCALE,
                {name: arrays[name] for name in arrays if name in signature.inputs},
                {name: size for name, size in samples[0].dims.items() if name in signature.dims},
                {name: shapes[name] for name in shapes if name in signature.inputs},
            )
        )
    return [_padded(sample, arrays, padding) for sample in samples] if padding else samples


def _padded(sample: Sample, given: Mapping[str, np.ndarray], share: float) -> Sample:
    if not (masks := padded({name: it for name, it in sample.feeds.items() if name not in given}, share)):
        raise OnnxNormError(
            "--padding needs a generated mask of shape [batch, sequence], such as attention_mask"
        )
    return replace(sample, feeds=sample.feeds | masks)


def _measure(
    contenders: list[Contender],
    samples: list[Sample],
    threads: int,
    budget: float,
    profile: bool,
    progress: Callable[[str], None],
) -> list[Result]:
    progress("loading")
    calls = [
        _prepare(contender, sample, threads) for contender, sample in zip(contenders, samples, strict=True)
    ]
    errors = _errors(contenders, samples, calls)
    load = Load()
    timings = race(dict(enumerate(calls)), budget, progress=lambda done: progress(f"timing, {done:.0%}"))
    busy = load.share()
    del calls  # the sessions' memory

    results = []
    for index, (contender, sample) in enumerate(zip(contenders, samples, strict=True)):
        progress(f"load time and memory of {contender.label}")
        timing = timings[index]
        speedup = timing.speedup_over(timings[0])
        footprint = measure_footprint(contender.path, contender.needs_plugin, threads, sample.feeds)
        runs = min(math.ceil(budget / 8 / timing.median), 20)
        result = Result(
            model=contender.label,
            baseline=index == 0,
            threads=int(threads),
            dims=sample.dims,
            shapes={name: array.shape for name, array in sample.feeds.items()},
            padding=share_of_padding(sample.feeds),
            median_ms=1e3 * timing.median,
            p95_ms=1e3 * timing.p95,
            throughput=timing.throughput,
            speedup=speedup.value,
            speedup_interval=(speedup.low, speedup.high),
            within_noise=speedup.within_noise,
            error=errors[index],
            load_ms=footprint.load_ms,
            memory_mb=footprint.memory_mb,
            busy=busy,
            profile=time_by_operator(contender, threads, sample.feeds, runs) if profile else None,
        )
        results.append(result)
    return results


def _prepare(contender: Contender, sample: Sample, threads: int) -> Callable[[], list[Any]]:
    """A call that runs the model, and has done so once."""
    try:
        session = Session(contender.path, contender.options(threads))
    except RunError as error:
        raise OnnxNormError(f"onnxruntime cannot load {contender.label}: {error}") from error
    try:
        session.run(sample.feeds)
    except RunError as error:
        raise OnnxNormError(
            f"{contender.label} fails with {sample}; pass other sizes with --dim NAME=N or --shape NAME=AxB, "
            f"or arrays for {', '.join(sample.feeds)} with --inputs FILE.npz ({error})"
        ) from error
    return session.bind(sample.feeds)


def _errors(
    contenders: list[Contender], samples: list[Sample], calls: list[Callable[[], list[Any]]]
) -> list[float | None]:
    """Each model's error against the first, where they get the same inputs and give outputs of one shape."""
    expected = calls[0]()
    errors: list[float | None] = [0.0]
    for contender, sample, call in zip(contenders[1:], samples[1:], calls[1:], strict=True):
        same = all(
            np.array_equal(array, samples[0].feeds.get(name, ())) for name, array in sample.feeds.items()
        )
        found, wanted = call(), list(expected)
        for index in contender.zeroed if len(found) == len(wanted) else ():
            if np.shape(ours := found[index]) == np.shape(wanted[index]):
                wanted[index] = blanked(wanted[index], ours.any(axis=tuple(range(2, ours.ndim))))
        difference = Judge(tolerance=0.0).compare({"outputs": wanted}, {"outputs": found})
        errors.append(difference.error if same and not contender.random and not difference.fault else None)
    return errors
