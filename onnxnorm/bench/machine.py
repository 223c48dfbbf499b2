"""What a measurement depends on besides the model."""

import platform
import re
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

_PACKAGES = ("onnxnorm", "onnxruntime", "onnxruntime-extensions", "onnx", "onnx-ir", "llvmlite", "numpy")


def cpu_name() -> str:
    with suppress(OSError):
        if found := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return found[1]
    return platform.processor() or platform.machine()


def versions(*others: str) -> dict[str, str]:
    """Those of Python, of onnxnorm and what it runs on, and of the `others` packages."""
    return {"python": platform.python_version()} | {name: version(name) for name in (*_PACKAGES, *others)}
