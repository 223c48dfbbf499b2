"""Rotary embedding: turns each pair of features by an angle that depends on the position."""

from ..jit import Pointer, Value, branch, covering, lane_numbers, select, vectors


def turn(y: Pointer, x: Pointer, cos: Pointer, sin: Pointer, size: Value, interleaved: Value) -> None:
    """One row, of an even size. A pair is two neighbours, or else two features half a row apart."""
    for neighbours in branch(interleaved):
        if neighbours:
            for lanes in vectors(size, y.dtype):
                swapped = (value := x[lanes]).shuffle([lane ^ 1 for lane in range(lanes.width)])
                turned = select(lane_numbers(lanes.width) & 1 == 0, -swapped, swapped)
                y[lanes] = value * cos[lanes] + turned * sin[lanes]
            continue
        half = size // 2
        for lanes in covering(half, y.dtype):
            first, second = x[lanes], (x + half)[lanes]
            y[lanes] = first * cos[lanes] - second * sin[lanes]
            (y + half)[lanes] = second * (cos + half)[lanes] + first * (sin + half)[lanes]
