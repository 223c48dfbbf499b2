"""A model's load time and memory. They are measured in a new process, where no other session has left
compiled kernels or freed memory to reuse."""

import time
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import psutil

from ..support.errors import OnnxNormError
from ..trials.processes import ProcessError, in_new_process
from ..trials.sessions import Session
from .contenders import Contender


class Footprint(NamedTuple):
    load_ms: float
    memory_mb: float
    """How much the resident set has grown after loading and one run."""


def measure_footprint(contender: Contender, threads: int, feeds: Mapping[str, np.ndarray]) -> Footprint:
    try:
        return in_new_process(_measure, contender, threads, feeds)
    except ProcessError as error:
        raise OnnxNormError(f"{contender.label} fails in a new process: {error}") from error


def _measure(contender: Contender, threads: int, feeds: Mapping[str, np.ndarray]) -> Footprint:
    before, start = _resident_mb(), time.perf_counter()
    session = Session(contender.path, contender.options(threads))
    load_ms = 1e3 * (time.perf_counter() - start)
    session.run(feeds)
    return Footprint(load_ms, _resident_mb() - before)


def _resident_mb() -> float:
    return psutil.Process().memory_info().rss / 1e6
