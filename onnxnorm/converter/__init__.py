"""Graph in, graph out: finds norms and linear layers by their algebra and puts our operators in their place."""

from .pipeline import rewrite
from .report import KINDS, Refusal, Replacement, Report

__all__ = ["KINDS", "Refusal", "Replacement", "Report", "rewrite"]
