"""The stages of a conversion, in order."""

from collections.abc import Callable, Collection

import onnx_ir as ir

from .report import Report


def rewrite(
    model: ir.Model,
    *,
    precision: str = "full",
    only: Collection[str] = (),
    skip: Collection[str] = (),
    progress: Callable[[str], None] | None = None,
) -> Report:
    """Converts `model` in place. `only` and `skip` take kinds and node names."""
    return Report()
