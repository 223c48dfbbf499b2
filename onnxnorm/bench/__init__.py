"""Times models side by side."""

from .models import benchmark
from .results import Benchmark, Interrupted, Result

__all__ = ["Benchmark", "Interrupted", "Result", "benchmark"]
