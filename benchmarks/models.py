"""Whole models, from `models/fetch.py`."""

import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from onnxnorm.files import load
from onnxnorm.trials.guesses import Scale
from onnxnorm.trials.inputs import Interface
from onnxnorm.trials.sessions import Session, session_options

from .case import FAST, OPENVINO, OPENVINO_BF16, OURS, STOCK, VS_BF16, VS_PEER, Case, Section, Setting, Work
from .engines import engines

# A name, and its batch size and length if the model leaves the length open.
MOSTLY_LINEAR = [
    ("minilm", Scale(1, 16)),
    ("minilm", Scale(8, 128)),
    ("minilm", Scale(1, 512)),
    ("distilgpt2", Scale(1, 32)),
    ("dinov2-small", None),
    ("convnext-tiny", None),
]
OTHERS = [
    ("t5-small", Scale(1, 32)),
    ("whisper-tiny", None),
    ("wav2vec2-base", None),
    ("minilm-int8", Scale(1, 128)),
]


def prepare(path: Path, scale: Scale | None, setting: Setting) -> Work:
    feeds = Interface(load(path)).sample(scale or Scale(1, 1)).feeds
    expected = Session(path, session_options(optimize=False, plugin=False)).bind(feeds)()[0]
    return Work(expected, engines(path, feeds, setting, products=True))


def cases(models: list[tuple[str, Scale | None]], setting: Setting) -> Iterator[Case]:
    for name, scale in models:
        if (path := setting.models / f"{name}.onnx").exists():
            yield Case(
                f"{name} {scale.batch}x{scale.sequence}" if scale else name, partial(prepare, path, scale)
            )
        else:
            print(f"{path} is missing: python models/fetch.py {name}", file=sys.stderr)


COLUMNS = (STOCK, OURS, FAST, OPENVINO, OPENVINO_BF16)
RATIOS = (VS_PEER, VS_BF16)
SECTIONS = (
    Section("Transformers, ConvNeXt", partial(cases, MOSTLY_LINEAR), COLUMNS, RATIOS, budget_factor=5),
    Section("Other models", partial(cases, OTHERS), COLUMNS, RATIOS, budget_factor=3),
)
