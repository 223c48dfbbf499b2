"""Opening sessions on our kernels: a class that stands in for onnxruntime's, and a switch for all others."""

from .entries import InferenceSession, disable, enable
from .standing import Status, status

__all__ = ["InferenceSession", "Status", "disable", "enable", "status"]
