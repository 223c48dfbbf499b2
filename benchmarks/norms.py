"""Every kind of norm, as exporters spell it, from a size that fits the L2 cache to one past the L3."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .case import (
    COPY,
    OPENVINO,
    OURS,
    STOCK,
    TORCH,
    VS_COPY,
    VS_PEER,
    Calls,
    Case,
    Section,
    Setting,
    Work,
    normal,
    times,
)
from .engines import engines, torch_on, write_graph

EPSILON = 1e-5
GROUPS = 32

Shape = tuple[int, ...]


def standardize(x: np.ndarray, axes: int | Shape) -> np.ndarray:
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + EPSILON)


def grouped(x: np.ndarray) -> np.ndarray:
    return standardize(x.reshape(len(x), GROUPS, -1), -1).reshape(x.shape)


def silu(x: np.ndarray) -> np.ndarray:
    return x / (1 + np.exp(-x))


def decomposed(x: str, axes: list[int]) -> str:
    """The nodes from `x` to `n`, its standardised form."""
    return f"""
        mean = ReduceMean<axes={axes}>({x})  centred = Sub({x}, mean)  squares = Pow(centred, two)
        variance = ReduceMean<axes={axes}>(squares)  padded = Add(variance, epsilon)
        deviation = Sqrt(padded)  n = Div(centred, deviation)
    """


AFFINE = " scaled = Mul(n, scale)  y = Add(scaled, bias)"
GROUP_NORM = (
    "sets = Reshape(x, by_group)  s = InstanceNormalization(sets, ones, zeros)  n = Reshape(s, shape)"
)


class Kind(NamedTuple):
    graph: str
    channel_axis: int
    reference: Callable[..., np.ndarray]
    """From x, the residual, and scale and bias in a shape that broadcasts."""
    torch: Callable[..., Any]
    """From torch.nn.functional, x, the residual, scale and bias."""
    shapes: list[Shape]
    flat_scale: bool = False


KINDS = {
    "layer": Kind(
        "y = LayerNormalization(x, scale, bias)",
        -1,
        lambda x, r, g, b: standardize(x, -1) * g + b,
        lambda F, x, r, g, b: F.layer_norm(x, g.shape, g, b),
        [(128, 384), (3136, 96), (512, 768), (4096, 1024), (4096, 4096)],
    ),
    "rms": Kind(
        """squares = Pow(x, two)  power = ReduceMean<axes=[-1]>(squares)  padded = Add(power, epsilon)
        root = Sqrt(padded)  n = Div(x, root)  y = Mul(n, scale)""",
        -1,
        lambda x, r, g, b: x / np.sqrt(np.square(x).mean(-1, keepdims=True) + EPSILON) * g,
        lambda F, x, r, g, b: F.rms_norm(x, g.shape, g, EPSILON),
        [(128, 512), (512, 768), (2048, 4096)],
    ),
    "residual": Kind(
        "sum = Add(x, residual)  y = LayerNormalization(sum, scale, bias)",
        -1,
        lambda x, r, g, b: standardize(x + r, -1) * g + b,
        lambda F, x, r, g, b: F.layer_norm(x + r, g.shape, g, b),
        [(1, 144, 384), (1, 512, 768), (8, 512, 1024)],
    ),
    "group": Kind(
        GROUP_NORM + AFFINE,
        1,
        lambda x, r, g, b: grouped(x) * g + b,
        lambda F, x, r, g, b: F.group_norm(x, GROUPS, g, b),
        [(1, 1280, 8, 8), (1, 320, 64, 64), (1, 512, 128, 128)],
    ),
    "group+silu": Kind(
        GROUP_NORM + " scaled = Mul(n, scale)  z = Add(scaled, bias)  gate = Sigmoid(z)  y = Mul(z, gate)",
        1,
        lambda x, r, g, b: silu(grouped(x) * g + b),
        lambda F, x, r, g, b: F.silu(F.group_norm(x, GROUPS, g, b), inplace=True),
        [(1, 256, 16, 16), (1, 320, 64, 64), (1, 128, 256, 256)],
    ),
    "instance": Kind(
        "y = InstanceNormalization(x, scale, bias)",
        1,
        lambda x, r, g, b: standardize(x, (2, 3)) * g + b,
        lambda F, x, r, g, b: F.instance_norm(x, weight=g, bias=b),
        [(1, 64, 32, 32), (1, 64, 128, 128), (1, 32, 512, 512)],
        flat_scale=True,
    ),
    "channels-first": Kind(
        decomposed("x", [1]) + AFFINE,
        1,
        lambda x, r, g, b: standardize(x, 1) * g + b,
        lambda F, x, r, g, b: F.layer_norm(x.movedim(1, -1), g.shape, g, b).movedim(-1, 1).contiguous(),
        [(1, 384, 14, 14), (1, 96, 56, 56), (2, 256, 128, 128)],
    ),
    "group-nhwc": Kind(
        "sets = Reshape(x, by_last_group)"
        + decomposed("sets", [1, 3])
        + "whole = Reshape(n, shape)  scaled = Mul(whole, scale)  y = Add(scaled, bias)",
        -1,
        lambda x, r, g, b: np.moveaxis(grouped(np.moveaxis(x, -1, 1)), 1, -1) * g + b,
        lambda F, x, r, g, b: F.group_norm(x.movedim(-1, 1), GROUPS, g, b).movedim(1, -1),
        [(1, 16, 16, 256), (1, 64, 64, 320), (1, 256, 256, 128)],
    ),
}


def prepare(kind: Kind, shape: Shape, setting: Setting) -> Work:
    channels = shape[kind.channel_axis]
    x, residual = normal(*shape) + 0.5, normal(*shape, seed=1)
    scale, bias = 1 + normal(channels) / 4, normal(channels, seed=1) / 4
    spread = (channels, 1, 1) if kind.channel_axis == 1 else (channels,)
    constants = {
        "scale": scale if kind.flat_scale else scale.reshape(spread),
        "bias": bias if kind.flat_scale else bias.reshape(spread),
        "two": np.array(2, np.float32),
        "epsilon": np.array(EPSILON, np.float32),
        "ones": np.ones(GROUPS, np.float32),
        "zeros": np.zeros(GROUPS, np.float32),
        "shape": np.array(shape),
        "by_group": np.array([0, GROUPS, -1]),
        "by_last_group": np.array([0, -1, GROUPS, channels // GROUPS]),
    }
    feeds = {"x": x} | ({"residual": residual} if "residual" in kind.graph else {})
    path = write_graph(kind.graph, feeds, constants, len(shape), setting)
    runtimes = engines(path, feeds, setting, products=False)

    def calls(threads: int) -> Calls:
        found = runtimes(threads)
        if "torch" in setting.peers:
            torch = torch_on(threads)
            tensors = map(torch.from_numpy, (x, residual, scale, bias))
            found[TORCH] = partial(kind.torch, torch.nn.functional, *tensors)
        return found | {COPY: partial(np.copyto, np.empty_like(x), x)}

    return Work(
        kind.reference(x.astype(np.float64), residual, scale.reshape(spread), bias.reshape(spread)), calls
    )


def cases(setting: Setting) -> Iterator[Case]:
    size = np.random.default_rng(0).integers
    odd = [
        ("layer", (size(200, 900), size(250, 1500))),
        ("layer", (size(3000, 9000), size(17, 80))),
        ("rms", (size(100, 400), size(500, 3000))),
        ("group", (size(1, 4), GROUPS * size(2, 12), size(17, 60), size(17, 60))),
        ("channels-first", (size(1, 4), size(40, 200), size(17, 60), size(17, 60))),
    ]
    for name, kind in KINDS.items():
        for shape in (*kind.shapes, *(tuple(map(int, shape)) for owner, shape in odd if owner == name)):
            yield Case(f"{name} {times(shape)}", partial(prepare, kind, shape))


SECTION = Section("Norms", cases, (STOCK, OURS, OPENVINO, TORCH, COPY), (VS_PEER, VS_COPY))
