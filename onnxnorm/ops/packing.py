"""XWPlusB's packed weight layouts. Models store them, so they do not depend on the CPU."""

import numpy as np

PANEL = 16
"""Columns of W that the packed layouts store side by side."""
BLOCK = 256
"""Rows of W that share one scale in the int16 layouts."""
LENGTH = 46_000
"""Euclidean length of a quantised block: by Cauchy-Schwarz, the dot product of two such fits an int32."""


def pack(weights: np.ndarray) -> np.ndarray:
    """Lays `[K, N]` out as `[ceil(N / 16), K, 16]`."""
    depth, columns = weights.shape
    whole, rest = divmod(columns, PANEL)
    panels = np.zeros((whole + bool(rest), depth, PANEL), weights.dtype)
    panels[:whole] = weights[:, : whole * PANEL].reshape(depth, whole, PANEL).swapaxes(0, 1)
    panels[whole:, :, :rest] = weights[:, whole * PANEL :]
    return panels


def unpack(panels: np.ndarray, columns: int) -> np.ndarray:
    """The `[K, N]` matrix that `pack` was given."""
    count, depth, _ = panels.shape
    return panels.swapaxes(0, 1).reshape(depth, count * PANEL)[:, :columns]


def quantize(weights: np.ndarray, limit: int = 32767) -> tuple[np.ndarray, np.ndarray]:
    """Lays finite `[K, N]` weights out as int16 of at most `limit`: the inputs W and WScale."""
    depth, columns = weights.shape
    pairs = -(-depth // 2)
    integers = np.zeros((2 * pairs, columns), np.int16)
    steps = np.empty((-(-depth // BLOCK), columns), np.float32)
    for step, start in zip(steps, range(0, depth, BLOCK), strict=True):
        block = weights[start : start + BLOCK].astype(np.float64)
        wanted = np.maximum(np.linalg.norm(block, axis=0) / LENGTH, np.abs(block).max(axis=0) / limit)
        step[:] = np.maximum(wanted, np.finfo(np.float32).tiny)
        integers[start : start + len(block)] = np.rint(block / step)
    panels = pack(integers)
    return np.ascontiguousarray(panels.reshape(len(panels), pairs, 2, PANEL).swapaxes(2, 3)), pack(steps)


def dequantize(integers: np.ndarray, scales: np.ndarray, depth: int, columns: int) -> np.ndarray:
    """The float32 `[K, N]` matrix that the int16 layout stands for."""
    count, pairs = integers.shape[:2]
    panels = integers.swapaxes(2, 3).reshape(count, 2 * pairs, PANEL)[:, :depth]
    return unpack(panels * scales.repeat(BLOCK, axis=1)[:, :depth], columns)


def row_lengths(weights: np.ndarray) -> np.ndarray:
    """The Euclidean length of each row, relative to the usual one."""
    lengths = np.sqrt(np.einsum("kn,kn->k", weights, weights, dtype=np.float64))
    return lengths / np.median(lengths[lengths > 0]) if lengths.any() else lengths


def row_factors(lengths: np.ndarray) -> np.ndarray:
    """What to divide rows of those lengths by, to bring each within a factor of 2 of the usual one."""
    return np.where(lengths, np.clip(lengths / np.clip(lengths, 0.5, 2), 2.0**-60, 2.0**60), 0).astype(
        np.float32
    )
