"""Fast operators for ONNX Runtime, and a converter that puts them into models."""

from importlib import import_module
from typing import TYPE_CHECKING

from .support.forking import no_fork

if TYPE_CHECKING:
    from .arrays.functions import (
        layer_norm,
        layer_norm_grad,
        reduce_dot,
        reduce_dot_grad,
        xw_plus_b,
        xw_plus_b_grad,
    )
    from .bench import benchmark
    from .conversion import convert, restore
    from .folders import convert_folder
    from .ops.authoring import add_node
    from .runtime.plugin import register
    from .session import InferenceSession, disable, enable, status
    from .support.errors import OnnxNormError
    from .verification import verify

__version__ = "0.1.0"

# Imported on first use: a program that only runs a converted model never pays for importing onnx.
_HOMES = {
    "InferenceSession": "session",
    "OnnxNormError": "support.errors",
    "add_node": "ops.authoring",
    "benchmark": "bench",
    "convert": "conversion",
    "convert_folder": "folders",
    "disable": "session",
    "enable": "session",
    "layer_norm": "arrays.functions",
    "layer_norm_grad": "arrays.functions",
    "reduce_dot": "arrays.functions",
    "reduce_dot_grad": "arrays.functions",
    "register": "runtime.plugin",
    "restore": "conversion",
    "status": "session",
    "verify": "verification",
    "xw_plus_b": "arrays.functions",
    "xw_plus_b_grad": "arrays.functions",
}
__all__ = [
    "InferenceSession",
    "OnnxNormError",
    "add_node",
    "benchmark",
    "convert",
    "convert_folder",
    "disable",
    "enable",
    "layer_norm",
    "layer_norm_grad",
    "reduce_dot",
    "reduce_dot_grad",
    "register",
    "restore",
    "status",
    "verify",
    "xw_plus_b",
    "xw_plus_b_grad",
]


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with no_fork:
        globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
