"""What an input probably holds, going by the names that exporters use."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Scale(NamedTuple):
    """The sizes to guess for the dimensions that a model leaves to its caller."""

    batch: int
    sequence: int
    past: int = 0


CACHE_SWITCH = "use_cache_branch"

_AUDIO = "audio|wave|input_values|speech"
_KNOWN_VALUES = {
    "scales": (0.667, 1.0, 0.8),  # piper: noise, length and the noise of durations
    "speed": 1.0,
    "sr": 16_000,
    "sample_rate": 16_000,
    "timestep": 500,
}


def kind_of_dimension(name: str) -> str | None:
    """The field of `Scale` that a dimension stands for, "total" for past plus sequence, or None."""
    for kind, pattern in (
        ("total", r"total|past.*\+|\+.*past"),
        ("past", "past|cache(?!_dim)"),
        ("batch", "batch"),
        ("sequence", "seq|token|phoneme"),
    ):
        if _mentions(name, pattern):
            return kind
    return None


def guess_size(input_name: str, shape: Sequence[int | str], axis: int, scale: Scale) -> int:
    """A size for the open dimension `shape[axis]`."""
    name, rank = str(shape[axis]), len(shape)
    kind = kind_of_dimension(name.removeprefix(f"{input_name}["))
    if kind == "batch" or (kind is None and axis == 0 and (rank > 1 or _mentions(input_name, "len"))):
        return scale.batch
    if input_name == "input_features" and rank == 3:
        return (scale.batch, 80, 3000)[axis]  # Whisper's mel bins and frames
    if _mentions(name, "cache_dim"):
        return 64  # the size of a head, which onnxruntime-genai leaves open
    if kind == "past" or (_mentions(input_name, "past") and axis == rank - 2 and kind is None):
        return scale.past
    if kind == "total":
        return scale.past + scale.sequence
    if axis == rank - 1 and rank <= 3 and (_mentions(input_name, _AUDIO) or _mentions(name, "samples")):
        return 16_000
    if rank == 4 and kind is None:
        channels = shape[3] if isinstance(shape[3], int) else shape[1]
        if axis == 1 and not isinstance(shape[3], int):
            return 3
        return 224 if isinstance(channels, str) or channels == 3 else 32
    return scale.sequence


def guess_values(
    name: str,
    dtype: np.dtype,
    shape: tuple[int, ...],
    *,
    rows: int | None,
    scale: Scale,
    random: np.random.Generator,
) -> np.ndarray:
    """`rows` is the length of the table that the input indexes, if it does."""
    known = np.asarray({**_KNOWN_VALUES, CACHE_SWITCH: scale.past > 0}.get(name, ()))
    values: np.ndarray | int
    if known.ndim == 0 or (known.size and known.shape == shape):
        values = known
    elif dtype.kind == "O":
        values = random.choice(["a few words", "Some other text.", "one"], shape)
    elif dtype.kind == "b":
        values = (
            int(not _mentions(name, "pad")) if _mentions(name, "mask") else random.integers(2, size=shape)
        )
    elif is_padding_mask(name, dtype):
        values = 1
    elif dtype.kind not in "iu":
        values = random.standard_normal(shape, np.float32) * (
            0.1 if _mentions(name, f"{_AUDIO}|style") else 1
        )
    elif _mentions(name, "position") and shape:
        values = scale.past + np.arange(shape[-1])
    elif _mentions(name, "len"):
        values = scale.sequence
    elif rows:
        values = random.integers(rows, size=shape)
    elif dtype.itemsize == 1:
        values = random.integers(256, size=shape)
    else:
        values = random.integers(2, size=shape) if len(shape) > 1 else 1
    return np.broadcast_to(values, shape).astype(dtype, order="C")


def is_padding_mask(name: str, dtype: np.dtype) -> bool:
    """Whether it is 1 for a token and 0 for padding."""
    return _mentions(name, "attention_mask|input_mask") or (dtype.kind in "iu" and _mentions(name, "mask"))


def _mentions(name: str, pattern: str) -> bool:
    return re.search(pattern, name, re.IGNORECASE) is not None
