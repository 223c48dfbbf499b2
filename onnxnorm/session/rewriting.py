"""Converts or restores a model for a session. Only a session that needs this imports it, and with it onnx."""

import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import onnx
import onnxruntime as ort

from .. import files
from ..converter import rewrite
from ..ops.bodies import define, inline
from ..support.errors import OnnxNormError, explained
from .options import setting, supplied
from .sniffing import Source


def rewritten(source: Source, options: ort.SessionOptions, convert: bool, cleanup: ExitStack) -> Source:
    """The model converted or restored: as bytes or, if it has external data, as a file until `cleanup`."""
    with explained("it"):
        data_folder = setting(options, "model_external_initializers_file_folder_path")
        if isinstance(source, str):
            model = files.load(source, data_folder)
        else:
            model = files.parse(source, "the model", [Path(data_folder)])
        tensors = {name for graph in model.graphs() for name in graph.initializers}
        if name := supplied(options, tensors, files.data_locations(model)):
            raise OnnxNormError(f"the options supply {name!r} in place of what the model stores")
        if not (rewrite(model).changed if convert else inline(model)):
            return source
        # With either option, onnxruntime would look for a temporary data file where it is not.
        files_will_do = not (data_folder or options.optimized_model_filepath)
        if files.fits_one_file(model) and not (files_will_do and files.data_files(model)):
            return files.to_proto(model).SerializeToString()
        if not files_will_do:
            raise OnnxNormError("with these options, a model over 2 GB needs `onnxnorm convert` first")
        # Not a TemporaryDirectory, which a forked child would remove as it exits.
        folder = tempfile.mkdtemp(prefix="onnxnorm-")
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        return str(files.write_scratch(model, Path(folder)))


def put_bodies_back(path: str) -> None:
    """onnxruntime saves an optimised model without our functions, and then only the plugin could run it."""
    model = files.from_proto(onnx.load(path, "protobuf", load_external_data=False))
    define(model)
    onnx.save(files.to_proto(model), path, "protobuf")
