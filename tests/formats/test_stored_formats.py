"""Models that earlier releases converted still give their originals' results."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from harness import open_session, register_plugin, run_session

from onnxnorm import restore

FOLDER = Path(__file__).parent
# Name: the attribute that marks the layout, its value, and the relative L2 error that the layout allows.
FORMATS = {
    "panels": ("weights_format", 2, 1e-6),
    "int16": ("weights_format", 3, 5e-4),
    "layer_norm": ("channel_axis", 1, 1e-6),
    "attention": ("head_axes", [2, 2, 2, 1], 1e-6),
    "float16": ("weights_format", 4, 1e-6),
    "bfloat16": ("weights_format", 5, 1e-6),
    "int15": ("weights_format", 6, 5e-4),
    "int8": ("weights_format", 7, 1.5e-2),
    "embedding": ("weights_format", 2, 1e-6),
    "fast_attention": ("precision", b"fast", 5e-4),
    "split": ("split", [16, 16], 1e-6),
    "gated": ("gated", 1, 1e-6),
    "rotary": ("op", "Rotary", 1e-6),
    "capped_attention": ("softcap", 1.0, 1e-6),
    "convolution": ("transposed", 1, 1e-6),
    "channels_last": ("revision", 4, 2e-3),
    "snake": ("revision", 5, 1e-6),
    "pre_activation": ("revision", 5, 1e-6),
    "resample": ("scales", [2, 3], 1e-6),
    "instance_norm": ("was_instance_norm", 1, 1e-6),
    "dead_rows": ("revision", 3, 1e-6),
}
every_format = pytest.mark.parametrize("name", FORMATS)


def load(name):
    return onnx.load(FOLDER / f"{name}.onnx")


def assert_original_result(name, model, register=None):
    with np.load(FOLDER / f"{name}.npz") as stored:
        (y,) = run_session(open_session(model, register), {"x": stored["x"]})
        assert np.linalg.norm(y - stored["y"]) <= FORMATS[name][2] * np.linalg.norm(stored["y"])


@every_format
def test_the_file_holds_its_layout(name):
    onnx.checker.check_model(load(name), full_check=True)
    node = [node for node in load(name).graph.node if node.domain][-1]
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    assert {"op": node.op_type, **attributes}[FORMATS[name][0]] == FORMATS[name][1]


@every_format
def test_the_kernel_runs_it(name):
    model = load(name)
    assert_original_result(name, model, register_plugin)
    del model.functions[:]
    assert_original_result(name, model, register_plugin)


@every_format
def test_stock_onnxruntime_runs_it(name):
    assert_original_result(name, load(name))


@every_format
def test_it_can_be_restored(name, tmp_path):
    ours = [node for node in load(name).graph.node if node.domain]
    assert restore(FOLDER / f"{name}.onnx", tmp_path / "restored.onnx") == sum(
        it.op_type != "AttendedKeys" for it in ours
    )
    assert_original_result(name, tmp_path / "restored.onnx")
