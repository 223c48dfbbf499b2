"""What users judge a coarse model by: the direction of an embedding, and the largest of some logits."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..trials.comparison import is_float
from ..trials.sessions import Outputs


class Likeness(NamedTuple):
    cosine: float | None = None
    top_choice: float | None = None


def likeness(pairs: Sequence[tuple[Outputs, Outputs]]) -> Likeness:
    """Of the first output that has rows of floats. Its name may rule out one of the two."""
    outputs = pairs[0][0].items()
    name = next(
        (
            n
            for n, it in outputs
            if isinstance(it, np.ndarray) and is_float(it) and it.ndim and it.shape[-1] > 1
        ),
        None,
    )
    if name is None:
        return Likeness()
    cosines, same = list[float](), list[bool]()
    for pair in pairs:
        a, b = (np.atleast_2d(np.asarray(side[name], np.float64)) for side in pair)
        with np.errstate(all="ignore"):
            found = np.vecdot(a, b) / (np.linalg.norm(a, axis=-1) * np.linalg.norm(b, axis=-1))
        if (counted := np.isfinite(found)).any():  # not the padding, nor rows that hold NaN
            cosines += found[counted].tolist()
            same += (a.argmax(axis=-1) == b.argmax(axis=-1))[counted].tolist()
    is_logits, is_embedding = (
        re.search(it, name, re.IGNORECASE) for it in ("logit|score|prob", "hidden|embed|feature")
    )
    return Likeness(
        float(np.mean(cosines)) if cosines and not is_logits else None,
        float(np.mean(same)) if same and not is_embedding else None,
    )
