import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest

example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "train_head.py"))


@pytest.mark.parametrize("plugin", [True, False])
def test_the_loss_falls_as_it_does_in_numpy(plugin):
    losses = example["train"](example["onnxruntime_step"](plugin))
    np.testing.assert_allclose(losses, example["train"](example["numpy_step"]), rtol=1e-4)
    assert losses[-1] < losses[0] / 20


def test_the_model_is_valid():
    onnx.checker.check_model(example["training_model"](), full_check=True)
