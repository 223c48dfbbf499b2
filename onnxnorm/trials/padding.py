"""Padded batches, and the outputs of a model that sets their padded positions to 0."""

import numpy as np

from .guesses import is_padding_mask
from .sessions import Feeds


def masks_in(feeds: Feeds) -> dict[str, np.ndarray]:
    """Those that are `[batch, sequence]`."""
    return {name: it for name, it in feeds.items() if is_padding_mask(name, it.dtype) and it.ndim == 2}


def padded(feeds: Feeds, share: float) -> dict[str, np.ndarray]:
    """Masks for texts of mixed lengths, padded on the right so that about that share is padding."""
    masks = {}
    for name, mask in masks_in(feeds).items():
        texts, longest = mask.shape
        # As in a real batch the longest fills its row, unless that would be too much already.
        spread = np.linspace(1, 0, texts, endpoint=False)
        powers = np.geomspace(1e-3, 1e3, 1000)[:, None]
        candidates = np.vstack(
            [np.ceil(longest * spread**powers), np.full(texts, round(longest * (1 - share)))]
        ).clip(1)
        misses = np.abs(candidates.sum(axis=1) - (1 - share) * mask.size)
        lengths = candidates[np.argmax(misses <= max(misses.min(), 0.005 * mask.size))]
        masks[name] = (np.arange(longest) < np.random.default_rng(0).permutation(lengths)[:, None]).astype(
            mask.dtype
        )
    return masks


def share_of_padding(feeds: Feeds) -> float:
    masks = masks_in(feeds).values()
    return sum(np.count_nonzero(mask == 0) for mask in masks) / max(sum(mask.size for mask in masks), 1)


def blanked(output: np.ndarray, real: np.ndarray) -> np.ndarray:
    """`real` has flags for its first two axes."""
    return np.where(real.reshape(real.shape[:2] + (1,) * (output.ndim - 2)), output, output.dtype.type(0))
