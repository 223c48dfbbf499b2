"""Running a model on onnxruntime, with its failures as one-line errors."""

import ctypes
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import TypeAlias

import numpy as np
import onnxruntime as ort

from ..support.errors import OnnxNormError

_FATAL_ONLY = 4
_BFLOAT16, _BFLOAT16_NUMBER = "tensor(bfloat16)", 16

Output: TypeAlias = "np.ndarray | list[Output] | dict[str | int, float] | None"
Outputs: TypeAlias = dict[str, Output]
Feeds: TypeAlias = Mapping[str, np.ndarray]


class RunError(OnnxNormError):
    """A model could not be loaded or run."""


@contextmanager
def run_errors() -> Iterator[None]:
    """onnxruntime's exceptions share no base class, and come wrapped in status codes and C++ paths."""
    try:
        yield
    except Exception as error:
        message = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : |/\S+\.(cc|h):\d+ ", "", str(error))
        raise RunError(" ".join(message.split())) from error


def session_options(
    *, optimize: bool = True, threads: int | None = None, plugin: bool = True
) -> ort.SessionOptions:
    """A session that is timed has its `threads`, of which 0 leaves the count to onnxruntime."""
    options = ort.SessionOptions()
    options.log_severity_level = _FATAL_ONLY  # whatever it would log as an error, it also raises
    options.intra_op_num_threads = threads or 0
    if threads is None:  # between a few runs, spinning would only take cores from other work
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if plugin:
        from ..runtime.plugin import register  # a process that wants stock onnxruntime need not load LLVM

        register(options)
    return options


class _AsGiven(ort.InferenceSession):
    opens_as_given = True  # so that `enable` does not change what is compared


class Session:
    """A session on the CPU that takes and gives NumPy arrays, of bfloat16 too."""

    def __init__(self, path: str | os.PathLike[str], options: ort.SessionOptions) -> None:
        with run_errors():
            self.native = _AsGiven(os.fspath(path), options, ["CPUExecutionProvider"], enable_fallback=False)
        outputs = self.native.get_outputs()
        self._names = [output.name for output in outputs]
        self._has_bfloat16 = any(port.type == _BFLOAT16 for port in (*self.native.get_inputs(), *outputs))

    def run(self, feeds: Feeds) -> Outputs:
        with run_errors():
            return dict(zip(self._names, self.bind(feeds)(), strict=True))

    def bind(self, feeds: Feeds) -> Callable[[], list[Output]]:
        """A run with as little around it as can be, for timing."""
        if not self._has_bfloat16:
            return partial(self.native.run, self._names, feeds)
        values = {name: _to_ort_value(array) for name, array in feeds.items()}
        return lambda: [_to_array(value) for value in self.native.run_with_ort_values(self._names, values)]


def run_on_stock(path: str | os.PathLike[str], feeds: list[Feeds]) -> list[Outputs]:
    """With all optimisations and without the plugin."""
    session = Session(path, session_options(plugin=False))
    return [session.run(each) for each in feeds]


def _to_ort_value(array: np.ndarray) -> ort.OrtValue:
    array = np.asarray(array, order="C")
    if array.dtype.name == "bfloat16":
        return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array.view(np.uint16), _BFLOAT16_NUMBER)
    return ort.OrtValue.ortvalue_from_numpy(array)


def _to_array(value: ort.OrtValue) -> np.ndarray:
    if value.data_type() == _BFLOAT16:
        import ml_dtypes  # only now, as it takes over half a second

        data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
        return np.frombuffer(data, ml_dtypes.bfloat16).reshape(value.shape())
    return value.numpy().copy()
