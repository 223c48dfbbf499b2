"""SmolLM2-135M with its cache: one more token, and a prompt. Each runtime has the model in its own format."""

import json
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from onnxnorm.trials.sessions import Session, session_options

from .case import FAST, GENAI, INT8, LLAMA_CPP, OURS, STOCK, STOCK_INT8, Calls, Case, Section, Setting, Work
from .engines import engines

STEPS = [(1, 64), (1, 1024), (300, 0)]  # new tokens, and those before them
CONTEXT = 1100

Step = Callable[[], list[np.ndarray]]


def prepare(new: int, past: int, setting: Setting) -> Work:
    path = setting.models / "smollm2" / "model.onnx"
    tokens = np.random.default_rng(0).integers(1000, 20_000, past + new)
    plain = Session(path, session_options(optimize=False, plugin=False))
    names = [f"past_key_values.{layer}.{kind}" for layer in range(30) for kind in ("key", "value")]

    def feeds(start: int, stop: int, cache: list[np.ndarray]) -> dict[str, np.ndarray]:
        return {
            "input_ids": tokens[None, start:stop],
            "attention_mask": np.ones((1, stop), np.int64),
            "position_ids": np.arange(start, stop)[None],
            **dict(zip(names, cache, strict=True)),
        }

    cache = [np.zeros((1, 3, 0, 64), np.float32)] * len(names)
    cache = plain.bind(feeds(0, past, cache))()[1:] if past else cache
    given = feeds(past, past + new, cache)
    runtimes = engines(path, given, replace(setting, peers=()), products=True, int8=True)

    def calls(threads: int) -> Calls:
        found = runtimes(threads)
        for label, (peer, file, step) in PEERS.items():
            if peer in setting.peers:
                found[label] = step(setting.models / file, tokens, past, threads)
        return found

    return Work(plain.bind(given)()[0], calls)


def _genai(folder: Path, tokens: np.ndarray, past: int, threads: int) -> Step:
    import onnxruntime_genai as genai

    config = genai.Config(str(folder))
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": threads}}}}))
    model = genai.Model(config)
    settings = genai.GeneratorParams(model)
    settings.set_search_options(max_length=CONTEXT)
    generator = genai.Generator(model, settings)
    generator.append_tokens(tokens)

    def step() -> list[np.ndarray]:
        generator.rewind_to(past)
        generator.append_tokens(tokens[past:])
        return [generator.get_output("logits")]

    return step


def _llama_cpp(file: Path, tokens: np.ndarray, past: int, threads: int) -> Step:
    from llama_cpp import Llama

    options = {"n_ctx": CONTEXT, "n_threads": threads, "n_threads_batch": threads, "logits_all": True}
    model = Llama(str(file), verbose=False, **options)
    model.eval(tokens.tolist())

    def step() -> list[np.ndarray]:
        model.n_tokens = past
        model.eval(tokens[past:].tolist())
        return [model.scores[None, past : len(tokens)]]

    return step


PEERS = {
    GENAI: ("onnxruntime-genai", "smollm2-genai", _genai),
    LLAMA_CPP: ("llama-cpp-python", "smollm2.gguf", _llama_cpp),
}


def cases(setting: Setting) -> Iterator[Case]:
    if not (setting.models / "smollm2").exists():
        print("The decoder is missing: python models/fetch.py smollm2", file=sys.stderr)
        return
    for new, past in STEPS:
        yield Case(f"a token after {past}" if past else f"a prompt of {new}", partial(prepare, new, past))


SECTION = Section(
    "SmolLM2-135M", cases, (STOCK, OURS, FAST, INT8, STOCK_INT8, GENAI, LLAMA_CPP), budget_factor=10
)
