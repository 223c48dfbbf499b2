"""Norms and layers, respelled and perturbed at random: results never change, and true ones are fused."""

import random

import numpy as np
import onnx
import pytest
from converting import checked, model

SIZE = 4
"""Of every axis, so that a mix-up of axes still runs."""


class Writer:
    """Writes ONNX text, choosing among spellings and now and then making a slip."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.rank = self.random.randint(2, 4)
        self.lines, self.constants, self.values = [], {}, []
        self.slipped = False

    def node(self, op_type, *inputs):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        if op_type in ("Add", "Mul"):
            self.random.shuffle(names)
        self.values.append(f"v{len(self.values)}")
        self.lines.append(f"{self.values[-1]} = {op_type}({', '.join(names)})")
        return self.values[-1]

    def constant(self, value):
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name

    def either(self, *spellings):
        return self.random.choice(spellings)()

    def usually(self, right, *wrong):
        if self.random.random() > 0.08:
            return right
        self.slipped = True
        return self.random.choice(wrong)

    def axes(self):
        return sorted(self.random.sample(range(self.rank), self.random.randint(1, self.rank - 1)))

    def parameter(self):
        return self.usually((SIZE,), (SIZE, 1), (1,), (SIZE, SIZE))

    def mean(self, x, axes):
        axes = self.usually(axes, self.axes())
        first = list(range(len(axes)))
        count = float(SIZE ** len(axes) - self.usually(0, 1))
        return self.either(
            lambda: self.node("ReduceMean", x, axes),
            lambda: self.node("Div", self.node("ReduceSum", x, axes), count),
            lambda: self.node("ReduceSum", self.node("Mul", x, 1 / count), axes),
            lambda: self.node(
                "Unsqueeze", self.node("ReduceMean<keepdims=0>", x, axes), self.usually(axes, first)
            ),
        )

    def square(self, x):
        return self.either(
            lambda: self.node("Mul", x, x), lambda: self.node("Pow", x, self.usually(2.0, 4.0))
        )

    def norm(self, x):
        axes, centred = self.axes(), self.random.random() < 0.7
        d = self.node(self.usually("Sub", "Add"), x, self.mean(x, axes)) if centred else x
        variance = self.mean(self.square(d), axes)
        padded = self.node(self.usually("Add", "Max"), variance, 0.25)
        factor = self.either(
            lambda: self.node("Pow", padded, self.usually(-0.5, 0.5, -1.0)),
            lambda: self.node("Reciprocal", self.node("Sqrt", padded)),
            lambda: self.node("Div", self.usually(1.0, 2.0), self.node("Sqrt", padded)),
        )
        d = self.usually(d, x)
        scaled = self.either(
            lambda: self.node("Mul", self.node("Mul", d, factor), self.parameter()),
            lambda: self.node("Mul", d, self.node("Mul", factor, self.parameter())),
            lambda: self.node("Mul", factor, self.node("Mul", d, self.parameter())),
        )
        return self.node(self.random.choice(["Add", "Sub"]), scaled, self.parameter())

    def linear(self, x):
        weights = self.either(lambda: (SIZE, SIZE), lambda: self.node("Transpose", (SIZE, SIZE)))
        y = self.node("MatMul", x, weights)
        for _ in range(self.random.randint(0, 2)):
            y = self.node(self.random.choice(["Add", "Sub", "Mul"]), y, self.parameter())
        return y

    def tail(self, y, x):
        return self.either(
            lambda: y,
            lambda: self.node("Relu", y),
            lambda: self.node("Mul", y, self.node("Sigmoid", self.usually(y, x))),
            lambda: self.node(self.usually("Add", "Sub"), y, x),
            lambda: self.node("Transpose", y),
        )


@pytest.mark.parametrize("seed", range(200))
def test_results_never_change(seed):
    writer = Writer(seed)
    layers, x = writer.random.choices([writer.norm, writer.linear], k=3), "x"
    for layer in layers:
        x = writer.tail(layer(x), x)
    exposed = dict.fromkeys([x, writer.usually(x, *writer.values)])
    # A sum over a constant count is a mean only along an axis of known size.
    shape = ",".join(["B" if writer.slipped else str(SIZE), *[str(SIZE)] * (writer.rank - 1)])
    text = f"(float[{shape}] x) => ({', '.join(exposed)}) {{ {'  '.join(writer.lines)} }}"
    proto = onnx.shape_inference.infer_shapes(model(text, **writer.constants))
    x = np.random.default_rng(seed).standard_normal([SIZE] * writer.rank, np.float32)
    converted = checked(proto, {"x": x})
    if not writer.slipped:
        assert len(converted.report.replacements) == len(layers)
