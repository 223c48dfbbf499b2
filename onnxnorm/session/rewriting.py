"""Converts or restores a model for a session. Only a process that needs this imports it, and with it onnx."""

from contextlib import ExitStack
from pathlib import Path

import onnx
import onnx_ir as ir

from .. import files
from ..conversion import convert
from ..converter import Report
from ..ops.bodies import define, inline
from ..ops.outline import Source
from ..support.errors import OnnxNormError, explained
from ..support.scratch import scratch_folder
from .conversions import Request, Settings


class _Unchanged(Exception):
    """Ends a conversion before it writes a mere copy."""


def _require_change(report: Report) -> bool:
    if not report.changed:
        raise _Unchanged
    return True


def convert_for_session(request: Request, settings: Settings, destination: Path) -> str:
    """Says how the result was verified. If nothing changes there is none."""
    with scratch_folder() as scratch, explained("it"):
        source = request.source
        if isinstance(source, bytes) or request.data_folder:
            source = str(files.write_scratch(_load(request), scratch))
        result = scratch / "converted.onnx" if request.in_one_file else destination
        try:
            report = convert(
                source, result, settings.precision, _require_change, skip_padding=settings.skip_padding
            )
        except _Unchanged:
            return ""
        assert report.verification is not None
        if report.verification.scope == "nothing":
            raise OnnxNormError(f"its conversion cannot be verified, as {report.verification.reason}")
        if request.in_one_file:
            destination.write_bytes(_serialised(files.load(result)))
    return str(report.verification)


def restored(request: Request, cleanup: ExitStack) -> Source:
    """As bytes or, if it has external data, as a file until `cleanup`."""
    with explained("it"):
        inline(model := _load(request))
        if request.in_one_file or (files.fits_one_file(model) and not files.data_files(model)):
            return _serialised(model)
        return str(files.write_scratch(model, cleanup.enter_context(scratch_folder())))


def put_bodies_back(path: str) -> None:
    """onnxruntime saves an optimised model without our functions, and then only the plugin could run it."""
    model = files.from_proto(onnx.load(path, "protobuf", load_external_data=False))
    define(model)
    onnx.save(files.to_proto(model), path, "protobuf")


def _load(request: Request) -> ir.Model:
    if isinstance(request.source, str):
        return files.load(request.source, request.data_folder)
    return files.parse(request.source, "the model", [request.folder])


def _serialised(model: ir.Model) -> bytes:
    if not files.fits_one_file(model):
        raise OnnxNormError("with these options, a model over 2 GB must be converted or restored beforehand")
    return files.to_proto(model).SerializeToString()
