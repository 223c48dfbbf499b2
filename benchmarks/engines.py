"""The runtimes that take an ONNX file, each as a plain callable."""

import sys
from collections.abc import Callable, Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from onnxnorm.bench.contenders import Contender, conversions, stock_int8
from onnxnorm.ops.schema import PRECISIONS
from onnxnorm.trials.sessions import Session, session_options

from .case import FAST, INT8, OPENVINO, OPENVINO_BF16, OURS, STOCK, STOCK_INT8, Calls, Setting

Arrays = Mapping[str, np.ndarray]


def write_graph(body: str, feeds: Arrays, constants: Arrays, rank: int, setting: Setting) -> Path:
    """A model from `feeds` to `y`. The `body` is in ONNX's text syntax."""
    inputs = ", ".join(f"float{list(array.shape)} {name}" for name, array in feeds.items())
    signature = f"({inputs}) => (float[{','.join('?' * rank)}] y)"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 17]> g {signature} {{ {body} }}')
    read = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(constants[n], n) for n in constants if n in read
    )
    onnx.save(model, path := setting.scratch / "original.onnx")
    return path


def engines(
    path: Path,
    feeds: Arrays,
    setting: Setting,
    *,
    products: bool,
    skip_padding: bool = False,
    int8: bool = False,
) -> Callable[[int], Calls]:
    """Converts the model once, for any thread count. Only a model with `products` gains from 16 bits."""
    labels = {"converted": OURS, "fast": FAST, "int8": INT8}
    made = conversions(path, setting.scratch, skip_padding, [], lambda step: None, PRECISIONS[: 2 + int8])
    converted = {labels[each.label]: each for each in made}
    if int8 and not Contender.of("", path).quantised and (peer := stock_int8(path, setting.scratch)):
        converted[STOCK_INT8] = peer
    precisions = {OPENVINO: "f32"} | ({OPENVINO_BF16: "bf16"} if products and setting.bf16 else {})

    def calls(threads: int) -> Calls:
        found: Calls = {STOCK: Session(path, session_options(threads=threads, plugin=False)).bind(feeds)}
        for label, contender in converted.items():
            found[label] = Session(contender.path, contender.options(threads)).bind(feeds)
        for label, precision in precisions.items() if "openvino" in setting.peers else ():
            try:
                found[label] = _openvino(path, feeds, threads, precision)
            except RuntimeError as error:
                print(
                    f"{label} cannot run {path.name}: {str(error).strip().splitlines()[-1]}", file=sys.stderr
                )
        return found

    return calls


def _openvino(path: Path, feeds: Arrays, threads: int, precision: str) -> Callable[[], Any]:
    core = _openvino_core()
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in feeds.items()})  # it is fastest at fixed shapes
    config = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        "INFERENCE_PRECISION_HINT": precision,
        # Pinning would outlast its turn, and it would otherwise count two hyperthreads as one core.
        "ENABLE_CPU_PINNING": False,
        "ENABLE_HYPER_THREADING": True,
    }
    request = core.compile_model(model, "CPU", config).create_infer_request()
    request.infer(dict(feeds), share_inputs=True)  # the request keeps them, so later calls pass nothing
    return partial(request.infer, share_outputs=True)


def openvino_has_bf16() -> bool:
    """On a CPU without the instructions it emulates them, at a thirtieth of its float32 speed."""
    return "BF16" in _openvino_core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


@cache
def _openvino_core() -> Any:
    # Importing openvino would import its converter, which reports usage.
    sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    import openvino

    return openvino.Core()


def torch_on(threads: int) -> Any:
    import torch

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    return torch
