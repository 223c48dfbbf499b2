"""Trains a LayerNorm and a linear head on a stock onnxruntime session, with the gradient operators.

One run of the model is one step's forward and backward pass. The same steps in NumPy are printed beside it.
"""

from collections.abc import Callable

import numpy as np
import onnx
import onnxruntime as ort

import onnxnorm

Arrays = dict[str, np.ndarray]
Step = Callable[[Arrays], tuple[float, Arrays]]
"""From the data and the parameters to the loss and each parameter's gradient."""

SAMPLES, FEATURES, TARGETS = 256, 32, 4
PARAMETERS = ("scale", "bias", "w", "b")


def training_model() -> onnx.ModelProto:
    """The loss is half the squared error, averaged over the samples."""
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 17]>
        step (float[{SAMPLES}, F] x, float[{SAMPLES}, T] target,
              float[F] scale, float[F] bias, float[F, T] w, float[T] b)
          => (float loss, float[F] d_scale, float[F] d_bias, float[F, T] d_w, float[T] d_b)
          <float samples = {{{SAMPLES}}}, float two = {{2}}>
        {{
            error = Sub(prediction, target)
            d_prediction = Div(error, samples)
            loss = Div(twice_the_loss, two)
        }}
    """)
    onnxnorm.add_node(model, "LayerNorm", ["x", "scale", "bias"], ["hidden", "mean", "variance"])
    onnxnorm.add_node(model, "XWPlusB", ["hidden", "w", "b"], ["prediction"])
    onnxnorm.add_node(model, "ReduceDot", ["error", "d_prediction"], ["twice_the_loss"])
    onnxnorm.add_node(model, "XWPlusBGrad", ["d_prediction", "hidden", "w"], ["d_hidden", "d_w", "d_b"])
    onnxnorm.add_node(
        model,
        "LayerNormGrad",
        ["d_hidden", "x", "scale", "bias", "mean", "variance"],
        [None, "d_scale", "d_bias"],
    )
    return model


def onnxruntime_step(plugin: bool = True) -> Step:
    options = ort.SessionOptions()
    if plugin:  # without it the model still runs, on the standard operators that define ours
        onnxnorm.register(options)
    session = ort.InferenceSession(training_model().SerializeToString(), options)

    def step(arrays: Arrays) -> tuple[float, Arrays]:
        loss, *gradients = session.run(None, arrays)
        return float(loss), dict(zip(PARAMETERS, gradients, strict=True))

    return step


def numpy_step(arrays: Arrays) -> tuple[float, Arrays]:
    x, target, scale, bias, w, b = (arrays[name].astype(np.float64) for name in ("x", "target", *PARAMETERS))
    normalised = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)
    hidden = normalised * scale + bias
    error = hidden @ w + b - target
    d_prediction = error / SAMPLES
    d_hidden = d_prediction @ w.T
    gradients = (d_hidden * normalised).sum(0), d_hidden.sum(0), hidden.T @ d_prediction, d_prediction.sum(0)
    return float((error * d_prediction).sum() / 2), dict(zip(PARAMETERS, gradients, strict=True))


def train(step: Step, steps: int = 50, rate: float = 0.1) -> list[float]:
    """Plain gradient descent from a fixed start. Returns the loss before each step."""
    random = np.random.default_rng(0)
    x = random.standard_normal((SAMPLES, FEATURES))
    start = {
        "x": 3 * x + 10,
        "target": (x - x.mean(1, keepdims=True)) @ random.standard_normal((FEATURES, TARGETS)) / 4 + 1,
        "scale": np.ones(FEATURES),
        "bias": np.zeros(FEATURES),
        "w": random.standard_normal((FEATURES, TARGETS)) / 10,
        "b": np.zeros(TARGETS),
    }
    arrays = {name: array.astype(np.float32) for name, array in start.items()}
    losses = []
    for _ in range(steps):
        loss, gradients = step(arrays)
        losses.append(loss)
        for name, gradient in gradients.items():
            arrays[name] -= rate * gradient
    return losses


if __name__ == "__main__":
    print("step  onnxruntime      NumPy")
    for number, (ours, expected) in enumerate(zip(train(onnxruntime_step()), train(numpy_step), strict=True)):
        if number % 7 == 0:
            print(f"{number:4}  {ours:11.6f}  {expected:9.6f}")
