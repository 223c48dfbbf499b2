"""The exception that onnxnorm raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager


class OnnxNormError(ValueError):
    """A fault in what the user gave. The message names the cause and stands on its own."""


@contextmanager
def explained(model: object) -> Iterator[None]:
    """A file can be malformed in more ways than are checked for. Its user still gets one line."""
    try:
        yield
    except OnnxNormError:
        raise
    except (
        ArithmeticError,
        AssertionError,
        AttributeError,
        LookupError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise OnnxNormError(
            f"{model} holds something that onnxnorm cannot handle ({type(error).__name__}): "
            "if onnxruntime runs it, please report this"
        ) from error
