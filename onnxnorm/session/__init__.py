"""A drop-in for `onnxruntime.InferenceSession`."""

from .drop_in import InferenceSession

__all__ = ["InferenceSession"]
