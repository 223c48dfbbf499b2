"""The exception that onnxnorm raises on purpose."""


class OnnxNormError(ValueError):
    """A fault in what the user gave. The message names the cause and stands on its own."""
