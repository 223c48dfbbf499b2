"""The int8 layout of XWPlusB's weights. Models store it, so it does not depend on the CPU.

Both sides of the product are turned by a Walsh-Hadamard matrix along K. That changes no sum, and spreads an
outlier over its whole block, so that 8 bits suffice without calibration.
"""

from collections.abc import Iterator

import numpy as np

from .packing import BLOCK, PANEL, pack, unpack

RUN = 32
"""K is padded to a multiple of this. Half a run is those of its rows with k % 4 < 2, or the others."""
PEAK = 127
"""Of an integer, and of the sum of two neighbouring weights before rounding: 255 times that fits an int16."""
W_LENGTH, X_LENGTH = 168, 190
"""Of half a run, before rounding adds up to 2. By Cauchy-Schwarz, its sum of products fits an int16."""


def padded(depth: int) -> int:
    return -(-depth // RUN) * RUN


def pieces(depth: int) -> Iterator[tuple[int, int, int]]:
    """The start, stop and size of what is turned together: whole blocks, then smaller powers of two."""
    start, size = 0, BLOCK
    while start < padded(depth):
        if (stop := start + (padded(depth) - start) // size * size) > start:
            yield start, stop, size
        start, size = stop, size // 2


def hadamard(size: int) -> np.ndarray:
    matrix = np.ones((1, 1), np.float32)
    while len(matrix) < size:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return matrix


def turned(matrix: np.ndarray) -> np.ndarray:
    """Of padded rows. Doing it twice multiplies each by its piece's size."""
    columns = matrix.shape[1]
    parts = (
        (hadamard(size) @ matrix[start:stop].reshape((stop - start) // size, size, columns)).reshape(
            stop - start, columns
        )
        for start, stop, size in pieces(len(matrix))
    )
    return np.vstack([matrix[:0], *parts])


def piece_sizes(depth: int) -> np.ndarray:
    return np.array([size for start, stop, size in pieces(depth) for _ in range(start, stop)], np.float64)


def row_magnitudes(lengths: np.ndarray) -> np.ndarray:
    """What to divide rows of those lengths by. The root shares a row's weight out evenly between W and X.

    Short rows go further, since their features may hold huge values.
    """
    return np.where(lengths, np.clip(lengths / np.sqrt(np.maximum(lengths, 1 / 8)), 2.0**-60, 2.0**60), 0)


def feature_factors(magnitudes: np.ndarray) -> np.ndarray:
    """XScale. Random signs keep a regular row of X from turning into a spike."""
    sizes = piece_sizes(len(magnitudes))
    signs = np.where(np.random.PCG64(0).random_raw(len(sizes)) % 2, 1, -1)
    return (np.pad(magnitudes, (0, len(sizes) - len(magnitudes))) * signs / np.sqrt(sizes)).astype(np.float32)


def quantize(weights: np.ndarray, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lays finite `[K, N]` weights out as the inputs W and WScale, for that XScale."""
    depth, columns = len(factors), weights.shape[1]
    divisors = (np.where(factors, factors, np.inf) * piece_sizes(depth))[:, None]
    integers, scales = (
        np.empty((depth, columns), np.int8),
        np.empty((-(-depth // BLOCK), 2, columns), np.float32),
    )
    for (step, total), start in zip(scales, range(0, depth, BLOCK), strict=True):
        own, rows = divisors[start : start + BLOCK], weights[start : start + BLOCK]
        block = turned(np.pad(rows, ((0, len(own) - len(rows)), (0, 0))) / own)
        runs = block.reshape(len(own) // RUN, RUN // 4, 2, 2, columns)
        peaks = np.maximum(np.abs(block).max(axis=0), np.abs(block[::2] + block[1::2]).max(axis=0))
        lengths = np.sqrt(np.einsum("rwhpn,rwhpn->rhn", runs, runs).max(axis=(0, 1)))
        step[:] = np.maximum(np.maximum(peaks / PEAK, lengths / W_LENGTH), np.finfo(np.float32).tiny)
        integers[start : start + BLOCK] = np.rint(block / step)
        total[:] = integers[start : start + BLOCK].sum(axis=0)
    panels = pack(integers)
    words = np.ascontiguousarray(panels.reshape(len(panels), depth // 4, 4, PANEL).swapaxes(2, 3))
    return words, pack(scales.reshape(2 * len(scales), columns))


def dequantize(
    integers: np.ndarray, scales: np.ndarray, factors: np.ndarray, depth: int, columns: int
) -> np.ndarray:
    """The float32 `[K, N]` matrix that the layout stands for."""
    panels = integers.swapaxes(2, 3).reshape(len(integers), len(factors), PANEL)
    steps = scales[:, ::2].repeat(BLOCK, axis=1)[:, : len(factors)]
    return (turned(unpack(panels * steps, columns)) * factors[:, None])[:depth]
