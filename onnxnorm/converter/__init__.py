"""Graph in, graph out: finds norms and linear layers by their algebra and replaces them."""

from .pipeline import rewrite
from .report import KINDS, Refusal, Replacement, Report

__all__ = ["KINDS", "Refusal", "Replacement", "Report", "rewrite"]
