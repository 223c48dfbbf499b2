"""A model's load time and memory. They are measured in a new process, where no other session has left
compiled kernels or freed memory to reuse."""

import mmap
import pickle
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..errors import OnnxNormError
from ..verification.sessions import Session
from .contenders import Contender

# Not multiprocessing: it would import the caller's main script again.
_CHILD = f"from {__name__} import _answer; _answer()"


class Footprint(NamedTuple):
    load_ms: float
    memory_mb: float | None
    """How much the resident set has grown after loading and one run. Only Linux tells."""


def measure_footprint(contender: Contender, threads: int, feeds: Mapping[str, np.ndarray]) -> Footprint:
    request = pickle.dumps((contender, threads, feeds))
    child = subprocess.run([sys.executable, "-P", "-c", _CHILD], input=request, capture_output=True)
    if child.returncode:
        reason = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise OnnxNormError(f"{contender.label} fails in a new process (status {child.returncode}): {reason}")
    return pickle.loads(child.stdout)


def _answer() -> None:
    contender, threads, feeds = pickle.load(sys.stdin.buffer)
    before, start = _resident_mb(), time.perf_counter()
    session = Session(contender.path, contender.options(threads))
    load_ms = 1e3 * (time.perf_counter() - start)
    session.run(feeds)
    memory = _resident_mb() - before if before else None
    pickle.dump(Footprint(load_ms, memory), sys.stdout.buffer)


def _resident_mb() -> float:
    if sys.platform != "linux":
        return 0.0
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE / 1e6
