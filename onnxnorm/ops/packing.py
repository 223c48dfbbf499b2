"""XWPlusB's packed weight layouts. Models store them, so they do not depend on the CPU."""

import numpy as np

from .schema import BLOCK, LENGTH, PANEL, WeightsFormat


def stored_shapes(layout: WeightsFormat, depth: int, columns: int) -> list[tuple[int, ...]]:
    """Those of W and, if the layout has it, of WScale."""
    panels = -(-columns // PANEL)
    shapes: dict[WeightsFormat, list[tuple[int, ...]]] = {
        WeightsFormat.KN: [(depth, columns)],
        WeightsFormat.NK: [(columns, depth)],
        WeightsFormat.PANELS: [(panels, depth, PANEL)],
        WeightsFormat.INT16: [(panels, -(-depth // 2), PANEL, 2), (panels, -(-depth // BLOCK), PANEL)],
    }
    return shapes[layout]


def pack(weights: np.ndarray) -> np.ndarray:
    """Lays `[K, N]` out as `WeightsFormat.PANELS`."""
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


def quantize(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lays finite `[K, N]` weights out as `WeightsFormat.INT16`: the inputs W and WScale."""
    depth, columns = weights.shape
    pairs = -(-depth // 2)
    integers = np.zeros((2 * pairs, columns), np.int16)
    steps = np.empty((-(-depth // BLOCK), columns), np.float32)
    for step, start in zip(steps, range(0, depth, BLOCK), strict=True):
        block = weights[start : start + BLOCK].astype(np.float64)
        wanted = np.maximum(np.linalg.norm(block, axis=0) / LENGTH, np.abs(block).max(axis=0) / 32767)
        step[:] = np.maximum(wanted, np.finfo(np.float32).tiny)
        integers[start : start + len(block)] = np.rint(block / step)
    panels = pack(integers)
    return np.ascontiguousarray(panels.reshape(len(panels), pairs, 2, PANEL).swapaxes(2, 3)), pack(steps)


def dequantize(integers: np.ndarray, scales: np.ndarray, depth: int, columns: int) -> np.ndarray:
    """The float32 `[K, N]` matrix that the int16 layout stands for."""
    count, pairs = integers.shape[:2]
    panels = integers.swapaxes(2, 3).reshape(count, 2 * pairs, PANEL)[:, :depth]
    return unpack(panels * scales.repeat(BLOCK, axis=1)[:, :depth], columns)
