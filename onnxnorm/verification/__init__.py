"""Checks that a converted model computes what its original does."""

from .outcome import MismatchError, Verification
from .procedure import verify

__all__ = ["MismatchError", "Verification", "verify"]
