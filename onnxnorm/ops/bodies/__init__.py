"""Each operator's definition in standard ONNX, which lets a model run without the plugin too."""

from .functions import define
from .inlining import inline

__all__ = ["define", "inline"]
