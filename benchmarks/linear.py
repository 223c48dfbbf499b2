"""`x @ W + b` with constant weights, named M x K x N."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import ml_dtypes
import numpy as np

from .case import (
    FAST,
    OF_PEAK,
    OPENVINO,
    OPENVINO_BF16,
    OURS,
    STOCK,
    TORCH,
    VS_BF16,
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

SHAPES = [
    *((m, 768, 768) for m in (1, 2, 4, 16, 64, 512)),
    *((1, 4096, 4096), (8, 8192, 1024), (32, 768, 8192)),  # bound by reading the weights
    *((16, 384, 1536), (128, 384, 384), (1024, 384, 1536), (1024, 1536, 384), (3136, 96, 384)),
    *((256, 8192, 1024), (4096, 1024, 1024), (1024, 2048, 2048)),
    *((1, 10, 10), (1, 512, 10), (4096, 10, 10), (512, 768, 10), (512, 10, 512), (64, 64, 64)),
]
DRAWN = 4
WIDE = 256


def prepare(m: int, k: int, n: int, setting: Setting, stored: type = np.float32) -> Work:
    x, weights, bias = normal(m, k), normal(k, n, seed=1) / k**0.5, normal(n)
    weights = weights.astype(stored).astype(np.float32)
    path = write_graph("p = MatMul(x, w)  y = Add(p, b)", {"x": x}, {"w": weights, "b": bias}, 2, setting)
    runtimes = engines(path, {"x": x}, setting, products=True)

    def calls(threads: int) -> Calls:
        found = runtimes(threads)
        if "torch" in setting.peers:
            torch = torch_on(threads)
            found[TORCH] = partial(
                torch.nn.functional.linear, *map(torch.from_numpy, (x, weights.T.copy(), bias))
            )
        return found

    return Work(x.astype(np.float64) @ weights.astype(np.float64) + bias, calls, 2 * m * k * n)


def cases(wide: bool, setting: Setting) -> Iterator[Case]:
    random = np.random.default_rng(1)
    smallest = WIDE if wide else 10
    logarithms = random.uniform(np.log([1, smallest, smallest]), np.log([1024, 3072, 3072]), (DRAWN, 3))
    for shape in (*SHAPES, *map(tuple, np.exp(logarithms).astype(int).tolist())):
        if (min(shape[1:]) >= WIDE) == wide:
            yield Case(times(shape), partial(prepare, *shape))


def exact_cases(setting: Setting) -> Iterator[Case]:
    for rows, stored in product((1, 4, 16, 128), (np.float32, np.float16, ml_dtypes.bfloat16)):
        yield Case(f"{rows}x8192x4096 {stored.__name__}", partial(prepare, rows, 8192, 4096, stored=stored))


COLUMNS = (STOCK, OURS, FAST, OPENVINO, OPENVINO_BF16, TORCH)
RATIOS = (VS_PEER, VS_BF16, OF_PEAK)
SECTIONS = (
    Section(f"Linear layers with K and N from {WIDE}", partial(cases, True), COLUMNS, RATIOS),
    Section("Thin linear layers", partial(cases, False), COLUMNS, RATIOS),
    Section("Weights larger than the cache, and exact in the type named", exact_cases, COLUMNS, RATIOS),
)
