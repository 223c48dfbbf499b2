"""Runs other people's libraries with and without `onnxnorm.enable()`, and compares their results and times.

pip install "sentence-transformers[onnx]" fastembed piper-tts
python -m benchmarks.libraries [--precision fast] [--skip-padding] [NAME ...]
"""

import argparse
import gc
import os
from collections.abc import Callable
from pydoc_data.topics import topics

import numpy as np

TEXTS = [text[: 150 + 50 * index] for index, text in enumerate(sorted(topics.values(), key=len)[-16:])]
Call = Callable[[], np.ndarray]


def embedding() -> Call:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2", backend="onnx")
    return lambda: model.encode(TEXTS)


def reranking() -> Call:
    from sentence_transformers import CrossEncoder

    model = CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2", backend="onnx")
    return lambda: model.predict([("how is a class defined?", text) for text in TEXTS])


def optimum() -> Call:
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model, prompt = ORTModelForCausalLM.from_pretrained(name, export=True), TEXTS[0]
    tokens = AutoTokenizer.from_pretrained(name)(prompt, return_tensors="pt")
    return lambda: model.generate(**tokens, min_new_tokens=32, max_new_tokens=32, do_sample=False).numpy()


def fastembed() -> Call:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    name = "Xenova/all-MiniLM-L6-v2"
    if name not in (model["model"] for model in TextEmbedding.list_supported_models()):
        TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    model = TextEmbedding(name)
    return lambda: np.stack(list(model.embed(TEXTS)))


def piper() -> Call:
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    stem = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", stem + it) for it in ("", ".json")))
    text, quiet = (
        "The birch canoe slid on the smooth planks.",
        SynthesisConfig(noise_scale=0, noise_w_scale=0),
    )
    return lambda: np.concatenate([chunk.audio_float_array for chunk in voice.synthesize(text, quiet)])


RECIPES = {each.__name__: each for each in (embedding, reranking, optimum, fastembed, piper)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=" ".join(RECIPES))
    parser.add_argument("--precision", default="full")
    parser.add_argument("--skip-padding", action="store_true")
    arguments = parser.parse_args()
    # The libraries' own idle threads would compete with onnxruntime's.
    os.environ |= {"OMP_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}

    import onnxruntime

    import onnxnorm
    from onnxnorm.bench.timing import race
    from onnxnorm.trials.comparison import relative_error

    for name in arguments.names or RECIPES:
        calls = {"stock": RECIPES[name]()}
        onnxnorm.enable(arguments.precision, arguments.skip_padding)
        calls["ours"] = RECIPES[name]()
        onnxnorm.disable()
        gc.collect()
        sessions = (it for it in gc.get_objects() if issubclass(type(it), onnxruntime.InferenceSession))
        native = sum(onnxnorm.status(session).native for session in sessions)
        error = relative_error(*(call().astype(np.float64) for call in calls.values()))
        stock, ours = race(calls, 6).values()
        times = f"{stock.median * 1e3:.0f} ms, then {ours.median * 1e3:.0f} ms"
        print(
            f"{name}: {times}, {ours.speedup_over(stock).value:.2f}x; error {error:.0e}; {native} nodes",
            flush=True,
        )


if __name__ == "__main__":
    main()
