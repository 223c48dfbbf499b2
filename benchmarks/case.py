"""What a section supplies, and what timing it gives."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from onnxnorm.bench.timing import Ratio

STOCK, OURS, FAST, INT8 = "onnxruntime", "onnxnorm", "onnxnorm fast", "onnxnorm int8"
STOCK_INT8, CT2_INT8 = "onnxruntime int8", "CTranslate2 int8"
OPENVINO, OPENVINO_BF16, TORCH, NUMPY = "OpenVINO", "OpenVINO bf16", "PyTorch", "NumPy"
GENAI, LLAMA_CPP = "onnxruntime-genai", "llama.cpp bf16"
CT2, ONE_BY_ONE = "CTranslate2", "onnxnorm, one by one"
MNN = "MNN"
COPY = "copy"
VS_INT8 = "int8 vs stock's"
VS_PEER, VS_BF16, VS_COPY, OF_PEAK = "vs best peer", "fast vs bf16", "time / copy", "of FMA peak"

Calls = dict[str, Callable[[], Any]]
"""Each returns an array or a tensor, or a sequence that starts with one. The first is the baseline."""


@dataclass(frozen=True)
class Setting:
    peers: Collection[str]
    models: Path
    scratch: Path
    bf16: bool


@dataclass(frozen=True)
class Work:
    """A case, ready to be timed."""

    expected: np.ndarray
    calls: Callable[[int], Calls]
    """Makes the contenders for a thread count."""
    flops: int = 0
    compared: Callable[[np.ndarray], np.ndarray] = np.asarray
    """The part of a result that counts."""


class Case(NamedTuple):
    name: str
    prepare: Callable[[Setting], Work]


class Section(NamedTuple):
    title: str
    cases: Callable[[Setting], Iterator[Case]]
    columns: tuple[str, ...]
    ratios: tuple[str, ...] = ()
    threaded: bool = True
    budget_factor: float = 1.0


class Measurement(NamedTuple):
    seconds: float
    speedup: Ratio
    error: float | None


class Row(NamedTuple):
    case: str
    threads: int
    measurements: dict[str, Measurement]
    peak_seconds: float
    """What its arithmetic would take at the FMA peak; 0 if it is not a product."""


def normal(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def times(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))
