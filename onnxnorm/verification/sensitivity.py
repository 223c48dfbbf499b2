"""Finds the rounded layers that cost the outputs most, by adding each one's error to the original alone."""

from collections.abc import Sequence

import numpy as np

from ..trials.comparison import Judge, Results, is_float
from .interior import Interior
from .pieces import Twins, is_narrow

_AIM = 0.8  # of the bound, as other inputs and the layers' joint effect move the error too


def costliest(interior: Interior, judge: Judge, watched: Sequence[str], excess: float) -> set[str]:
    """Enough to bring the `watched` values within their bounds, which one exceeded by that factor."""
    pieces = [piece for piece in interior.pieces if is_narrow(piece.node)]
    observed, chosen = interior.observed, set[str]()
    errors = []
    for piece in pieces:
        actual = piece.converted.run(observed)
        expected = {name: observed[name] for name in actual}
        if not judge._replace(floor=piece.bound).compare(expected, actual).acceptable:
            chosen.add(piece.name)
        errors.append({name: np.asarray(it) - np.asarray(expected[name]) for name, it in actual.items()})
    if not pieces:
        return chosen
    plain, *moved = interior.shifted([{}, *errors], watched)
    # Independent errors add in their squares. Each row has a layer's share of each value's bound.
    shares = np.array([_shares(plain, each, judge) for each in moved])
    sizes = np.array([_size(piece) for piece in pieces])
    aim = _AIM**2 * min(1, shares.sum(axis=0).max() / excess**2)
    shares[[piece.name in chosen for piece in pieces]] = 0
    while (left := shares.sum(axis=0)).max() > aim:
        index = int(np.argmax(shares[:, left.argmax()] / sizes))
        chosen.add(pieces[index].name)
        shares[index] = 0
    return chosen


def _shares(plain: Results, moved: Results, judge: Judge) -> list[float]:
    floats = {name: it for name, it in plain.items() if isinstance(it, np.ndarray) and is_float(it)}
    return [0.0, *(min(it.error / (it.bound or 1e-30), 1e6) ** 2 for it in judge.differences(floats, moved))]


def _size(piece: Twins) -> int:
    return int(np.prod(piece.node.attributes.get_ints("weights_shape", ())))
