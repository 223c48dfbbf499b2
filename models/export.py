"""Exports a PyTorch module as one ONNX file that says nothing about the machine it came from."""

from collections.abc import Mapping
from pathlib import Path

import onnx_ir as ir
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass


def export(
    module: torch.nn.Module,
    path: Path,
    inputs: Mapping[str, torch.Tensor],
    axes: Mapping[str, Mapping[int, str]],
    output: str,
) -> None:
    """The module's `forward` takes `*inputs`. `axes` names the dimensions of each that stay open."""
    program = torch.onnx.export(
        module.eval(),
        tuple(inputs.values()),
        input_names=list(inputs),
        output_names=[output],
        dynamic_shapes=(tuple(axes[name] for name in inputs),),
        opset_version=18,
        verbose=False,
    )
    assert program is not None
    # The exporter records a stack trace, with file paths, on every node.
    ClearMetadataAndDocStringPass()(program.model)
    ir.save(program.model, path, format="protobuf")
