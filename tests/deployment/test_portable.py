"""What differs between systems: how the kernels are registered, their threads, and the library's linker."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from harness import open_session, run_kernel
from marks import needs_extensions

import onnxnorm

LIBRARY_NAMES = {"win32": "onnxnorm.dll", "darwin": "libonnxnorm.dylib"}


def normalised(x):
    x = x.astype(np.float64)
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)


def test_the_kernels_run_on_the_sessions_threads_and_on_their_own():
    x = np.random.default_rng(0).standard_normal((4096, 2048), np.float32)
    for y in (run_kernel("LayerNorm", x, outputs=["Y"], threads=2)[0], onnxnorm.layer_norm(x)):
        np.testing.assert_allclose(y, normalised(x), atol=2e-6)


@needs_extensions
def test_the_operators_of_extensions_come_with_ours():
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 21, "ai.onnx.contrib": 1]>
        mixed (float[2] x, string[1] word) => (float[2] y, string[1] loud) {
            y = ai.onnx.contrib.LayerNorm <epsilon = 0.0> (x)
            loud = ai.onnx.contrib.StringUpper(word)
        }""")
    y, loud = open_session(model, onnxnorm.register).run(
        None, {"x": np.float32([1, 3]), "word": np.array(["hi"])}
    )
    assert (y.tolist(), loud.tolist()) == ([-1, 1], ["HI"])


@pytest.mark.skipif(sys.platform not in LIBRARY_NAMES, reason="this system's library has tests of its own")
def test_the_library_builds_and_runs(tmp_path):
    path, x = tmp_path / LIBRARY_NAMES[sys.platform], np.float32([[1, 2, 4]])
    subprocess.run([sys.executable, "-m", "onnxnorm", "build-library", "-o", path], check=True)

    def register(options: ort.SessionOptions):
        options.register_custom_ops_library(str(path))

    np.testing.assert_allclose(
        run_kernel("LayerNorm", x, outputs=["Y"], register=register)[0], normalised(x), 1e-6
    )
    with pytest.raises(Exception, match=r"epsilon is -1, expected"):
        run_kernel("LayerNorm", x, outputs=["Y"], register=register, epsilon=-1.0)
