"""How far apart two results are, and how far apart they may be."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from .sessions import Output

BOUNDS = {"float64": 1e-7, "float32": 3e-5, "float16": 5e-3, "bfloat16": 4e-2}
"""The relative L2 error that rounding explains. float64's allows for epsilon being stored as a float32."""
PRECISION_BOUNDS = {"full": 0.0, "fast": 2e-3, "int8": 5e-2}
"""The same for products of rounded integers."""
CACHE_FACTOR = 2
"""For a decoder's cache at int8. It is no result, and its errors are in the logits of the later tokens."""
FEW = 64
"""So few numbers may all be near 0 by chance, and then do not show how large such numbers are."""

_SENTINEL = 1e4
_APART = 100
_SATURATION = 1e-3

Results = Mapping[str, Output]


class Difference(NamedTuple):
    """`error` is the relative L2 error; for integers, booleans and strings, the share that differ."""

    output: str
    error: float
    bound: float
    discrete: bool = False
    fault: str = ""
    """What is wrong if no number says it. Then `error` is infinite."""
    spoilt: bool = False
    """Whether a finite number became NaN or infinite."""
    size: int = 0

    @property
    def acceptable(self) -> bool:
        return self.error <= self.bound and not self.fault

    def __str__(self) -> str:
        if self.fault:
            return f"{self.output!r} {self.fault}"
        if self.discrete:
            return f"{self.output!r} differs in {100 * self.error:.3g}% of its elements"
        return f"{self.output!r} has a relative error of {self.error:.1e} (bound {self.bound:g})"


class Judge(NamedTuple):
    """Holds each output to `tolerance` if that is given, else to `floor` or its own type's bound."""

    floor: float = 0.0
    tolerance: float | None = None
    magnitudes: Mapping[str, float] = {}
    """How large the elements of some outputs usually are. An error counts against at least that."""
    caches: Collection[str] = ()
    """Outputs that may err by `CACHE_FACTOR` times the floor."""

    def compare(self, expected: Results, actual: Results) -> Difference:
        """The worst difference between outputs of the same name."""
        return max(self.differences(expected, actual), key=severity, default=Difference("", 0.0, self.floor))

    def differences(self, expected: Results, actual: Results) -> Iterator[Difference]:
        for name in expected:
            wanted, found = list(arrays(expected[name])), list(arrays(actual[name]))
            if len(wanted) != len(found):
                yield Difference(
                    name, math.inf, 0.0, fault=f"has {len(found)} items instead of {len(wanted)}"
                )
            yield from (self._compare(name, a, b) for a, b in zip(wanted, found, strict=False))

    def _compare(self, name: str, a: np.ndarray, b: np.ndarray) -> Difference:
        discrete = not is_float(a)
        default = (
            0.0
            if discrete
            else max(self.floor * (CACHE_FACTOR if name in self.caches else 1), BOUNDS[a.dtype.name])
        )
        unknown = Difference(
            name, math.inf, default if self.tolerance is None else self.tolerance, discrete, size=a.size
        )
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            return unknown._replace(fault=f"is {b.dtype}{list(b.shape)} instead of {a.dtype}{list(a.shape)}")
        if discrete:
            return unknown._replace(error=np.count_nonzero(a != b) / max(a.size, 1))
        if math.isfinite(error := relative_error(a, b, self.magnitudes.get(name, 0.0))):
            return unknown._replace(error=error)
        if (np.isfinite(a) & ~np.isfinite(b)).any():
            return unknown._replace(fault="has NaN or infinity where the original is finite", spoilt=True)
        return unknown._replace(fault="has NaN, infinity or zeros in other places")


def severity(difference: Difference) -> tuple[bool, bool, bool, float]:
    """Among failures, one in floating point is worse than a changed label, which it would explain."""
    return not difference.acceptable, difference.spoilt, not difference.discrete, difference.error


def relative_error(expected: np.ndarray, actual: np.ndarray, magnitude: float = 0.0) -> float:
    """The relative L2 error. It is infinite unless NaN and infinities are the same in both."""
    a, b = (np.asarray(array, np.float64).ravel() for array in (expected, actual))
    finite = np.isfinite(a) & np.isfinite(b)
    if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
        return math.inf
    # Huge numbers that stand for "masked" or "missing" would drown every other element.
    huge = max(_SENTINEL, _APART * float(np.abs(a).max(initial=0, where=finite & (a != b))))
    if not (counted := finite & (np.abs(a) < huge)).all():
        a, b = a[counted], b[counted]
    if not (largest := np.abs(a).max(initial=magnitude)):
        return math.inf if b.any() else 0.0
    with np.errstate(over="ignore"):
        length = max(float(np.linalg.norm(a / largest)), math.sqrt(a.size) * magnitude / largest)
        return float(np.linalg.norm(a / largest - b / largest)) / length if a.size else 0.0


def is_informative(outputs: Results) -> bool:
    """Whether agreeing with these outputs would mean anything: a wrong model, too, can give NaN, 0 or 1."""
    found = [array for array in arrays(list(outputs.values())) if array.size]
    floats = list(filter(is_float, found))
    return any(map(_is_lively, floats)) if floats else bool(found)


def _is_lively(array: np.ndarray) -> bool:
    """Whether a fair part of it is free to move: not at 0, at 1, or at a limit that elements share."""
    rows = array.reshape(-1, array.shape[-1] if array.ndim > 1 else array.size)
    values = array[np.isfinite(array)].astype(np.float64)
    if not values.size or (len(rows) > 1 and (rows == rows[0]).all()):
        return False
    sizes = np.abs(values)
    free = np.abs(sizes - 1) > _SATURATION
    for limit in (values.min(), values.max()):
        if np.count_nonzero(at_limit := values == limit) > 1:
            free &= ~at_limit
    counted = sizes[free | (sizes < _SENTINEL)]
    return bool(sizes[free].max(initial=0) > _SATURATION * counted.max(initial=0))


def is_float(array: np.ndarray) -> bool:
    return array.dtype.name in BOUNDS


def arrays(output: Output) -> Iterator[np.ndarray]:
    """The tensors in an output, which may also be a sequence, a map or an absent optional."""
    if isinstance(output, dict):
        yield np.array(list(output))
        yield np.array(list(output.values()), np.float32)
    elif isinstance(output, list):
        for item in output:
            yield from arrays(item)
    elif output is not None:
        yield np.asarray(output)
