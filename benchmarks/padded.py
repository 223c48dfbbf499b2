"""Sixteen texts padded to 192 tokens, of which 42% are real."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from onnxnorm.files import load
from onnxnorm.trials.guesses import Scale
from onnxnorm.trials.inputs import Interface
from onnxnorm.trials.padding import padded
from onnxnorm.trials.sessions import Feeds, Session, session_options

from .case import (
    CT2,
    CT2_INT8,
    FAST,
    INT8,
    ONE_BY_ONE,
    OURS,
    STOCK,
    STOCK_INT8,
    VS_PEER,
    Calls,
    Case,
    Section,
    Setting,
    Work,
)
from .engines import engines

BATCH, PADDING = Scale(16, 192), 0.58


def prepare(path: Path, setting: Setting) -> Work:
    feeds = Interface(load(path)).sample(BATCH).feeds
    feeds |= padded(feeds, PADDING)
    real = feeds["attention_mask"] != 0
    texts = [{name: it[index][own][None] for name, it in feeds.items()} for index, own in enumerate(real)]
    expected = Session(path, session_options(optimize=False, plugin=False)).bind(feeds)()[0]
    runtimes = engines(path, feeds, replace(setting, peers=()), products=True, skip_padding=True, int8=True)

    def calls(threads: int) -> Calls:
        found = runtimes(threads)
        single = Session(setting.scratch / "converted.onnx", session_options(threads=threads))
        each = [single.bind(text) for text in texts]
        found[ONE_BY_ONE] = lambda: [np.concatenate([call()[0][0] for call in each])]
        if "ctranslate2" in setting.peers and (folder := path.with_name(f"{path.stem}-ct2")).exists():
            found[CT2] = _ctranslate2(folder, texts, threads, "float32")
            found[CT2_INT8] = _ctranslate2(folder, texts, threads, "int8")
        return found

    def compared(result: np.ndarray) -> np.ndarray:
        result = np.asarray(result)
        return result[real] if result.ndim == 3 else result.ravel() if expected.ndim == 2 else result

    return Work(expected, calls, compared=compared)


def _ctranslate2(folder: Path, texts: list[Feeds], threads: int, precision: str) -> Callable[[], object]:
    import ctranslate2

    encoder = ctranslate2.Encoder(str(folder), compute_type=precision, intra_threads=threads)
    ids, types = ([text[name][0].tolist() for text in texts] for name in ("input_ids", "token_type_ids"))
    return lambda: encoder.forward_batch(ids, token_type_ids=types).last_hidden_state


def cases(setting: Setting) -> Iterator[Case]:
    for name, label in (("minilm", "minilm --skip-padding"), ("reranker", "reranker")):
        if (path := setting.models / f"{name}.onnx").exists():
            yield Case(label, partial(prepare, path))
        else:
            print(f"{path} is missing: python models/fetch.py {name}", file=sys.stderr)


SECTION = Section(
    "A padded batch",
    cases,
    (STOCK, OURS, FAST, ONE_BY_ONE, CT2, INT8, STOCK_INT8, CT2_INT8),
    (VS_PEER,),
    budget_factor=20,
)
