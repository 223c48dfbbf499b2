"""Each operator's definition in standard ONNX, which a model carries so that it also runs without the plugin."""

from .functions import define, our_nodes, our_operator
from .inlining import inline

__all__ = ["define", "inline", "our_nodes", "our_operator"]
