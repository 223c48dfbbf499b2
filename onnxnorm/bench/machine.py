"""What a measurement depends on besides the model."""

import platform
import re
import time
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import psutil

BUSY = 0.2
"""The share of the cores, taken by others, from which timings suffer."""
_TICKS = 0.04  # seconds, by which the system's accounts may lag
_PACKAGES = ("onnxnorm", "onnxruntime", "onnxruntime-extensions", "onnx", "onnx-ir", "llvmlite", "numpy")


def cpu_name() -> str:
    with suppress(OSError):
        if found := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return found[1]
    return platform.processor() or platform.machine()


def versions(*others: str) -> dict[str, str]:
    """Those of Python, of onnxnorm and what it runs on, and of the `others` packages, if installed."""
    found = {"python": platform.python_version()}
    for name in (*_PACKAGES, *others):
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


class Load:
    """Watches what others do with the cores that this process may use."""

    def __init__(self) -> None:
        self._start = self._now()

    def share(self) -> float:
        """Of those cores' time, since this was made."""
        total, others = (now - start for now, start in zip(self._now(), self._start, strict=True))
        return max(others - _TICKS, 0) / total if total else 0.0

    @staticmethod
    def _now() -> tuple[float, float]:
        process, cores = psutil.Process(), psutil.cpu_times(percpu=True)
        allowed = process.cpu_affinity() if hasattr(process, "cpu_affinity") else range(len(cores))
        cores = [cores[index] for index in allowed if index < len(cores)]
        busy = sum(it.user + it.system + getattr(it, "nice", 0) + getattr(it, "steal", 0) for it in cores)
        return time.monotonic() * len(cores), busy - time.process_time()
