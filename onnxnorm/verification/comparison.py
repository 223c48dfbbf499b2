"""How far apart two results are, and how far apart they may be."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

BOUNDS = {"float64": 1e-7, "float32": 3e-5, "float16": 5e-3, "bfloat16": 4e-2}
"""The relative L2 error that rounding explains. float64's allows for epsilon being stored as a float32."""
FAST_BOUND = 2e-3
"""The same for `precision="fast"`."""

_MASKED = -1e4


class Difference(NamedTuple):
    """`error` is the relative L2 error; for integers, booleans and strings, the share that differ."""

    output: str
    error: float
    bound: float
    discrete: bool = False
    fault: str = ""
    """What is wrong if no number says it. Then `error` is infinite."""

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

    def compare(self, expected: Mapping[str, Any], actual: Mapping[str, Any]) -> Difference:
        """The worst difference between outputs of the same name."""
        differences = (
            found for name in expected for found in self._compare(name, expected[name], actual[name])
        )
        return max(differences, key=severity, default=Difference("", 0.0, self.floor))

    def _compare(self, name: str, expected: Any, actual: Any) -> Iterator[Difference]:
        wanted, found = list(_arrays(expected)), list(_arrays(actual))
        if len(wanted) != len(found):
            yield Difference(name, math.inf, 0.0, fault=f"has {len(found)} items instead of {len(wanted)}")
        for a, b in zip(wanted, found, strict=False):
            discrete = a.dtype.name not in BOUNDS
            default = 0.0 if discrete else max(self.floor, BOUNDS[a.dtype.name])
            bound = default if self.tolerance is None else self.tolerance
            if (a.dtype, a.shape) != (b.dtype, b.shape):
                fault = f"is {b.dtype}{list(b.shape)} instead of {a.dtype}{list(a.shape)}"
                yield Difference(name, math.inf, bound, a.dtype == b.dtype, fault)
            elif discrete:
                yield Difference(name, np.count_nonzero(a != b) / max(a.size, 1), bound, discrete)
            elif math.isinf(error := relative_error(a, b)):
                yield Difference(name, error, bound, fault="has NaN, infinity or zeros in other places")
            else:
                yield Difference(name, error, bound)


def severity(difference: Difference) -> tuple[bool, bool, float]:
    """Among failures, one in floating point is the worst: a flipped argmax may be excused, and hide it."""
    return not difference.acceptable, not difference.discrete, difference.error


def relative_error(expected: np.ndarray, actual: np.ndarray) -> float:
    """The relative L2 error. It is infinite unless NaN and infinities are the same in both."""
    a, b = (np.asarray(array, np.float64).ravel() for array in (expected, actual))
    finite = np.isfinite(a) & np.isfinite(b)
    if not np.array_equal(a[~finite], b[~finite], equal_nan=True):
        return math.inf
    # The huge negative numbers that mask logits would drown every other element.
    counted = finite & ~((a <= _MASKED) & (a == b))
    a, b = a[counted], b[counted]
    if not (largest := np.abs(a).max(initial=0.0)):
        return math.inf if b.any() else 0.0
    with np.errstate(over="ignore"):
        return math.sqrt(np.square(a / largest - b / largest).sum() / np.square(a / largest).sum())


def is_informative(outputs: Mapping[str, Any]) -> bool:
    """Whether agreeing with these outputs would mean anything: a wrong model, too, can give NaN or 0."""
    arrays = [array for array in _arrays(list(outputs.values())) if array.size]
    floats = [array for array in arrays if array.dtype.name in BOUNDS]
    if not floats:
        return bool(arrays)
    return all(np.isfinite(array).any() for array in floats) and any(array.any() for array in floats)


def _arrays(output: Any) -> Iterator[np.ndarray]:
    """The tensors in an output, which may also be a sequence, a map or an absent optional."""
    if isinstance(output, dict):
        yield np.array(list(output))
        yield np.array(list(output.values()), np.float32)
    elif isinstance(output, list):
        for item in output:
            yield from _arrays(item)
    elif output is not None:
        yield np.asarray(output)
