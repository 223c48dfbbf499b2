"""Models that spend their time in convolutions."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from onnxnorm.files import load
from onnxnorm.trials.guesses import Scale
from onnxnorm.trials.inputs import Interface
from onnxnorm.trials.sessions import Feeds, Session, session_options

from .case import FAST, MNN, OPENVINO, OURS, STOCK, VS_PEER, Calls, Case, Section, Setting, Work
from .engines import engines

# The label, the file, and how to make its inputs.
CASES = [
    ("resnet18", "resnet18", {}),
    ("resnet50", "resnet50", {}),
    ("vae-decoder 128x128", "vae-decoder", {"dims": {"height": 16, "width": 16}}),
    (
        "piper 1x32",
        "piper",
        {"scale": Scale(1, 32), "given": {"scales": [0.0, 1.0, 0.0]}},
    ),  # without its noise
    ("kokoro 1x6", "kokoro", {"scale": Scale(1, 6)}),
]


def prepare(path: Path, inputs: dict[str, object], setting: Setting) -> Work:
    feeds = Interface(load(path)).sample(**{"scale": Scale(1, 1), **inputs}).feeds
    expected = Session(path, session_options(optimize=False, plugin=False)).bind(feeds)()[0]
    runtimes = engines(path, feeds, replace(setting, bf16=False), products=True)

    def calls(threads: int) -> Calls:
        found = runtimes(threads)
        if "mnn" in setting.peers and len(feeds) == 1:
            found[MNN] = _mnn(path, feeds, threads, setting.scratch / f"{path.stem}.mnn")
        return found

    return Work(expected, calls)


def _mnn(source: Path, feeds: Feeds, threads: int, path: Path) -> Callable[[], np.ndarray]:
    import _tools  # the converter's command would report its use
    import MNN as mnn

    if not path.exists():
        _tools.mnnconvert(
            ["", "-f", "ONNX", "--modelFile", str(source), "--MNNModel", str(path), "--bizCode", "-"]
        )
    manager = mnn.nn.create_runtime_manager(({"backend": 0, "precision": "high", "numThread": threads},))
    outputs = [each.name for each in load(source).graph.outputs]
    module = mnn.nn.load_module_from_file(
        str(path), list(feeds), outputs, runtime_manager=manager, shape_mutable=False
    )
    inputs = [mnn.expr.const(it, it.shape, mnn.expr.NCHW) for it in feeds.values()]
    return lambda manager=manager: np.array(mnn.expr.convert(module.forward(inputs)[0], mnn.expr.NCHW).read())


def cases(setting: Setting) -> Iterator[Case]:
    for label, name, inputs in CASES:
        if (path := setting.models / f"{name}.onnx").exists():
            yield Case(label, partial(prepare, path, inputs))
        else:
            print(f"{path} is missing: python models/fetch.py {name}", file=sys.stderr)


SECTION = Section(
    "Convolutional models", cases, (STOCK, OURS, FAST, OPENVINO, MNN), (VS_PEER,), budget_factor=4
)
