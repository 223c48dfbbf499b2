"""Fast operators for ONNX Runtime, and a converter that puts them into models."""

from importlib import import_module
from typing import Any

from .support.forking import no_fork

# Imported on first use: a program that only runs a converted model never pays for importing onnx.
_HOMES = {
    "InferenceSession": "session",
    "OnnxNormError": "support.errors",
    "add_node": "ops.authoring",
    "benchmark": "bench",
    "convert": "conversion",
    "layer_norm": "arrays.functions",
    "layer_norm_grad": "arrays.functions",
    "reduce_dot": "arrays.functions",
    "reduce_dot_grad": "arrays.functions",
    "register": "runtime.plugin",
    "restore": "conversion",
    "verify": "verification",
    "xw_plus_b": "arrays.functions",
    "xw_plus_b_grad": "arrays.functions",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with no_fork:
        globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
