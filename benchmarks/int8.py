"""Text encoders at each precision, beside onnxruntime's dynamic int8. They read this project's manual."""

import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from onnxnorm.trials.sessions import Session, session_options

from .case import FAST, INT8, OURS, STOCK, STOCK_INT8, VS_INT8, Case, Section, Setting, Work, times
from .engines import engines

# All have BERT's vocabulary. The last is published as onnxruntime's quantiser left it.
CASES = [
    ("minilm", 1, 16),
    ("minilm", 8, 128),
    ("e5-small", 8, 128),
    ("bert-base", 1, 128),
    ("minilm-int8", 8, 128),
]
TOKENIZER, FIRST, LAST = "bert-tokenizer.json", 101, 102


def prepare(path: Path, texts: int, length: int, setting: Setting) -> Work:
    from tokenizers import Tokenizer

    manual = (Path(__file__).parents[1] / "docs/architecture.md").read_text("utf-8")
    prose = " ".join(re.findall(r"^[A-Za-z].*", manual, re.MULTILINE)).replace("`", "")
    tokenizer = Tokenizer.from_file(str(setting.models / TOKENIZER))
    words = np.resize(tokenizer.encode(prose, add_special_tokens=False).ids, (texts, length - 2))
    ids = np.pad(words, ((0, 0), (1, 1)), constant_values=((0, 0), (FIRST, LAST)))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    unrounded = path.with_stem(path.stem.removesuffix("-int8"))
    expected = Session(unrounded, session_options(optimize=False, plugin=False)).bind(feeds)()[0]
    return Work(expected, engines(path, feeds, replace(setting, peers=()), products=True, int8=True))


def cases(setting: Setting) -> Iterator[Case]:
    for name, *sizes in CASES:
        if (path := setting.models / f"{name}.onnx").exists() and (setting.models / TOKENIZER).exists():
            yield Case(f"{name} {times(tuple(sizes))}", partial(prepare, path, *sizes))
        else:
            print(f"{name} is missing: python models/fetch.py {name} {TOKENIZER}", file=sys.stderr)


SECTION = Section(
    "Eight bits, on real text", cases, (STOCK, OURS, FAST, INT8, STOCK_INT8), (VS_INT8,), budget_factor=8
)
