import math

import numpy as np
import pytest

from onnxnorm.trials.comparison import Judge, is_informative, relative_error

NAN, INF = math.nan, math.inf


@pytest.mark.parametrize(
    ("expected", "actual", "error"),
    [
        ([3, 4], [3, 4.5], 0.1),
        ([3e300, 4e300], [3e300, 4.5e300], 0.1),
        ([3, 4, NAN, -INF], [3, 4.5, NAN, -INF], 0.1),
        ([3, 4, -3e38], [3, 4.5, -3e38], 0.1),
        ([3, 4, 1e9], [3, 4.5, 1e9], 0.1),
        ([3, 4], [3, NAN], INF),
        ([3, NAN], [3, 4], INF),
        ([3, INF], [3, -INF], INF),
        ([0, 0], [0, 1e-9], INF),
        ([0, 0], [0, 0], 0),
        ([], [], 0),
    ],
)
def test_relative_error(expected, actual, error):
    assert relative_error(np.array(expected, float), np.array(actual, float)) == pytest.approx(error)


@pytest.mark.parametrize(
    ("expected", "actual", "complaint"),
    [
        (np.array([2**60, 1]), np.array([2**60 + 1, 1]), "50% of its elements"),
        (np.ones((2, 1)), np.ones(2), "is float64[2] instead of float64[2, 1]"),
        (np.ones(2), np.ones(2, np.float32), "is float32[2] instead of float64[2]"),
        ([np.ones(2)], [np.ones(2)] * 2, "2 items instead of 1"),
        ([{"cat": 0.5}], [{"cat": 0.6}], "relative error of 2.0e-01"),
    ],
)
def test_outputs_that_differ(expected, actual, complaint):
    assert Judge().compare({"y": expected}, {"y": expected}).acceptable
    difference = Judge().compare({"y": expected}, {"y": actual})
    assert not difference.acceptable
    assert complaint in str(difference)


def test_each_output_has_its_own_bound():
    ones = {"half": np.ones(2, np.float16), "single": np.ones(2, np.float32)}
    off = {"half": ones["half"] * 1.002, "single": ones["single"] * 1.0001}
    assert Judge().compare(ones, off).output == "single"
    assert Judge(floor=1e-3).compare(ones, off).acceptable
    assert Judge(tolerance=1e-3).compare(ones, off).output == "half"


def test_nan_and_nothing_prove_nothing():
    assert is_informative({"y": np.array([2, NAN]), "cache": np.ones(0)})
    assert not is_informative({"y": np.array([NAN]), "count": np.array(3)})
    assert not is_informative({"y": np.ones(0)})
    assert not is_informative({"y": np.zeros(3)})


@pytest.mark.parametrize(
    ("output", "informative"),
    [
        ([1, 0.9999, 1], False),
        ([[1e-9, 1, 0], [0.99999, 1e-5, 0]], False),
        ([6, 0, 6, 0], False),
        ([[2, 3], [2, 3]], False),
        ([0.2, 0.8], True),
        ([2e-9, 3e-9], True),
        ([1e9, 1e9, 0.3, 0.2], True),
    ],
)
def test_saturated_outputs_prove_nothing(output, informative):
    assert is_informative({"y": np.array(output, float)}) == informative
