"""Fetches or exports the real models that the benchmarks use. Needs `pip install ".[models]"`.

python models/fetch.py                      # those that need no more packages, into models/real/
python models/fetch.py minilm resnet18
"""

import argparse
import json
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import torch
import transformers
from export import export
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from vae import VaeDecoder

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT = {0: "batch_size", 1: "sequence_length"}
BATCH = {0: "batch_size"}


class OneOutput(torch.nn.Module):
    """A Transformers model as a function from named tensors to one of its outputs."""

    def __init__(self, model: torch.nn.Module, inputs: list[str], output: str) -> None:
        super().__init__()
        self.model, self.inputs, self.output = model, inputs, output

    def forward(self, *tensors: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.inputs, tensors, strict=True)))[self.output]


def download(repository: str, filename: str, path: Path) -> None:
    shutil.copyfile(hf_hub_download(repository, filename), path)


def export_transformer(
    model: torch.nn.Module,
    path: Path,
    output: str,
    **inputs: tuple[torch.Tensor, Mapping[int, str]],
) -> None:
    """Each input is an example and the names of its open dimensions."""
    examples = {name: example for name, (example, _) in inputs.items()}
    axes = {name: names for name, (_, names) in inputs.items()}
    export(OneOutput(model, list(inputs), output), path, examples, axes, output)


def tokens(length: int = 8) -> torch.Tensor:
    return torch.ones(2, length, dtype=torch.int64)


def distilgpt2(path: Path) -> None:
    model = transformers.GPT2LMHeadModel.from_pretrained("distilbert/distilgpt2", use_cache=False)
    export_transformer(model, path, "logits", input_ids=(tokens(), TEXT), attention_mask=(tokens(), TEXT))


def export_encoder(repository: str, kind: type, output: str, path: Path) -> None:
    inputs = {name: (tokens(), TEXT) for name in ("input_ids", "attention_mask", "token_type_ids")}
    export_transformer(kind.from_pretrained(repository), path, output, **inputs)


def minilm_for_ctranslate2(folder: Path) -> None:
    from ctranslate2.converters import TransformersConverter

    TransformersConverter("sentence-transformers/all-MiniLM-L6-v2").convert(str(folder))


def t5_small(path: Path) -> None:
    export_transformer(
        transformers.T5Model.from_pretrained(
            "google-t5/t5-small", use_cache=False, attn_implementation="eager"
        ),
        path,
        "last_hidden_state",
        input_ids=(tokens(), TEXT),
        attention_mask=(tokens(), TEXT),
        decoder_input_ids=(tokens(5), {0: "batch_size", 1: "decoder_sequence_length"}),
    )


def whisper_tiny(path: Path) -> None:
    encoder = transformers.WhisperModel.from_pretrained("openai/whisper-tiny").encoder
    export_transformer(encoder, path, "last_hidden_state", input_features=(torch.randn(2, 80, 3000), BATCH))


def wav2vec2_base(path: Path) -> None:
    model = transformers.Wav2Vec2ForCTC.from_pretrained("facebook/wav2vec2-base-960h")
    audio = torch.randn(2, 16000), {0: "batch_size", 1: "num_samples"}
    export_transformer(model, path, "logits", input_values=audio)


def export_vision(model: torch.nn.Module, path: Path, output: str) -> None:
    export_transformer(model, path, output, pixel_values=(torch.randn(2, 3, 224, 224), BATCH))


def dinov2_small(path: Path) -> None:
    model = transformers.Dinov2Model.from_pretrained("facebook/dinov2-small")
    export_vision(model, path, "last_hidden_state")


def convnext_tiny(path: Path) -> None:
    """Random weights. Fresh vectors are all 0, 1 or 1e-6, which would hide each block's work and errors."""
    torch.manual_seed(0)
    model = transformers.ConvNextForImageClassification(transformers.ConvNextConfig(num_labels=1000))
    for name, parameter in model.named_parameters():
        if "layer_scale" in name:
            parameter.data.uniform_(0.1, 1.0)
        elif parameter.ndim == 1:
            parameter.data += 0.1 * torch.randn_like(parameter)
    export_vision(model, path, "logits")


def resnet18(path: Path) -> None:
    """Transformers' ResNet has timm's layers in timm's order, and does not need torchvision."""
    config = transformers.ResNetConfig(
        depths=[2, 2, 2, 2], hidden_sizes=[64, 128, 256, 512], layer_type="basic", num_labels=1000
    )
    model = transformers.ResNetForImageClassification(config)
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    model.load_state_dict({name: weights[timm_name(name)] for name in model.state_dict()})
    export_vision(model, path, "logits")


def resnet50(path: Path) -> None:
    export_vision(
        transformers.ResNetForImageClassification.from_pretrained("microsoft/resnet-50"), path, "logits"
    )


def vae_decoder(path: Path) -> None:
    torch.manual_seed(0)
    latents = {"latent_sample": torch.randn(2, 4, 16, 16)}
    export(
        VaeDecoder(), path, latents, {"latent_sample": {0: "batch_size", 2: "height", 3: "width"}}, "sample"
    )


def timm_name(name: str) -> str:
    match name.replace("convolution", "conv").replace("normalization", "bn").split("."):
        case ["classifier", _, tensor]:
            return f"fc.{tensor}"
        case [_, "embedder", _, kind, tensor]:
            return f"{kind}1.{tensor}"
        case [_, _, _, stage, _, block, "shortcut", kind, tensor]:
            return f"layer{int(stage) + 1}.{block}.downsample.{int(kind == 'bn')}.{tensor}"
        case [_, _, _, stage, _, block, "layer", layer, kind, tensor]:
            return f"layer{int(stage) + 1}.{block}.{kind}{int(layer) + 1}.{tensor}"
    raise KeyError(name)


def smollm2_for_optimum(folder: Path) -> None:
    """Needs optimum-onnx, which holds Transformers to version 4."""
    command = ["optimum-cli", "export", "onnx", "-m", SMOLLM2, "--task", "text-generation-with-past", folder]
    subprocess.run(command, check=True)


def smollm2_for_genai(folder: Path) -> None:
    options = ["-m", SMOLLM2, "-o", folder, "-p", "fp32", "-e", "cpu", "-c", folder / "cache"]
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder"]
    subprocess.run([*builder, *options, "--extra_options", "hf_token=false"], check=True)


def smollm2_for_llama_cpp(path: Path) -> None:
    """In bfloat16, as it is published, and without a tokenizer."""
    import gguf

    config = json.loads(Path(hf_hub_download(SMOLLM2, "config.json")).read_text())
    layers, heads, shared = (
        config[f"num_{it}"] for it in ("hidden_layers", "attention_heads", "key_value_heads")
    )
    writer, names = gguf.GGUFWriter(path, "llama"), gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    writer.add_block_count(layers)
    writer.add_head_count(heads)
    writer.add_head_count_kv(shared)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    for name, tensor in load_file(hf_hub_download(SMOLLM2, "model.safetensors")).items():
        if count := {"q_proj": heads, "k_proj": shared}.get(name.split(".")[-2]):  # it turns neighbours
            tensor = tensor.reshape(count, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        new = names.get_name(name, try_suffixes=[".weight"])
        if tensor.ndim == 1:
            writer.add_tensor(new, tensor.float().numpy())
        else:
            writer.add_tensor(new, tensor.view(torch.uint8).numpy(), raw_dtype=gguf.GGMLQuantizationType.BF16)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


# They need more packages, so they are made only when named.
ON_REQUEST: dict[str, Callable[[Path], None]] = {
    "smollm2": smollm2_for_optimum,
    "smollm2-genai": smollm2_for_genai,
    "smollm2.gguf": smollm2_for_llama_cpp,
    "minilm-ct2": minilm_for_ctranslate2,
}
MODELS: dict[str, Callable[[Path], None]] = {
    "minilm": partial(download, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
    "minilm-int8": partial(download, "Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"),
    "piper": partial(download, "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
    "kokoro": partial(download, "onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"),
    "reranker": partial(
        export_encoder,
        "cross-encoder/ms-marco-MiniLM-L6-v2",
        transformers.BertForSequenceClassification,
        "logits",
    ),
    "bert-base": partial(
        export_encoder, "google-bert/bert-base-uncased", transformers.BertModel, "last_hidden_state"
    ),
    "e5-small": partial(export_encoder, "intfloat/e5-small-v2", transformers.BertModel, "last_hidden_state"),
    "bert-tokenizer.json": partial(download, "google-bert/bert-base-uncased", "tokenizer.json"),
    "distilgpt2": distilgpt2,
    "dinov2-small": dinov2_small,
    "convnext-tiny": convnext_tiny,
    "t5-small": t5_small,
    "whisper-tiny": whisper_tiny,
    "wav2vec2-base": wav2vec2_base,
    "resnet18": resnet18,
    "resnet50": resnet50,
    "vae-decoder": vae_decoder,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {', '.join(MODELS)}")
    parser.add_argument("--into", type=Path, default=Path(__file__).parent / "real", metavar="FOLDER")
    arguments = parser.parse_args()
    makers = MODELS | ON_REQUEST
    if unknown := set(arguments.names) - set(makers):
        parser.error(f"no model is called {', '.join(sorted(unknown))}; choose from {', '.join(makers)}")

    arguments.into.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or MODELS:
        path = arguments.into / (name if name in ON_REQUEST or "." in name else f"{name}.onnx")
        if not path.exists():
            unfinished = path.with_suffix(".part")
            makers[name](unfinished)
            unfinished.replace(path)
        print(path, flush=True)


if __name__ == "__main__":
    main()
