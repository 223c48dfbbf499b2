"""A model's load time and memory. They are measured in a new process, where no other session has left
compiled kernels or freed memory to reuse."""

import time
from pathlib import Path
from typing import NamedTuple

import psutil

from ..runtime import plugin  # noqa: F401 (its import is no part of loading a model)
from ..support.errors import OnnxNormError
from .processes import ProcessError, in_new_process
from .sessions import Feeds, Session, session_options


class Footprint(NamedTuple):
    load_ms: float
    memory_mb: float
    """How much the resident set has grown after loading and one run."""


def measure_footprint(path: Path, needs_plugin: bool, threads: int, feeds: Feeds) -> Footprint:
    try:
        return in_new_process(_measure, path, needs_plugin, threads, feeds)
    except ProcessError as error:
        raise OnnxNormError(f"{path.name} fails in a new process: {error}") from error


def _measure(path: Path, needs_plugin: bool, threads: int, feeds: Feeds) -> Footprint:
    before, start = _resident_mb(), time.perf_counter()
    session = Session(path, session_options(threads=threads, plugin=needs_plugin))
    load_ms = 1e3 * (time.perf_counter() - start)
    session.run(feeds)
    return Footprint(load_ms, _resident_mb() - before)


def _resident_mb() -> float:
    return psutil.Process().memory_info().rss / 1e6
