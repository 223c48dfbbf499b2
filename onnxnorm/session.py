"""A drop-in for `onnxruntime.InferenceSession`."""

import tempfile
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import onnxruntime as ort

from .errors import OnnxNormError
from .runtime.plugin import register
from .sniffing import is_converted

_CPU_PROVIDERS = {"CPUExecutionProvider", "AzureExecutionProvider"}  # the second only adds remote calls
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_REGISTERED_TWICE = (
    "the options hold two libraries for one operator domain: if one is onnxruntime-extensions, "
    "leave it out, as onnxnorm brings it"
)

Source = str | bytes


class InferenceSession(ort.InferenceSession):
    """Takes onnxruntime's arguments, and runs the model on our kernels.

    A model that is not converted yet is converted as it loads, at full precision and unverified. With a
    provider other than the CPU the session gets standard operators only, so no node is pulled to the CPU.
    """

    _model_path: str | None
    _model_bytes: bytes | None
    _sess_options: ort.SessionOptions | None

    # onnxruntime comes here again from `set_providers` and when a provider fails, and each time the model is
    # prepared anew. So nothing but what the caller passed is kept between.
    def _create_inference_session(self, providers: Sequence[Any] | None, *arguments: Any) -> None:
        given = source = self._model_path or self._model_bytes or b""
        options = self._sess_options = self._sess_options or ort.SessionOptions()
        on_cpu = _only_cpu(providers, options)
        if on_cpu:
            register(options)
        refusal = None
        with ExitStack() as cleanup:
            # The CPU wants the model converted, and any other provider wants it not.
            if on_cpu != is_converted(source) and not _is_ort_format(source):
                try:
                    source = _rewritten(source, options, on_cpu, cleanup)
                except OnnxNormError as error:
                    refusal = f"onnxnorm leaves the model as it is: {error}"
            self._hold(source)
            try:
                super()._create_inference_session(providers, *arguments)
            except Exception as error:
                if refusal:
                    error.add_note(refusal)
                if "Domain already set" in str(error):
                    raise OnnxNormError(_REGISTERED_TWICE) from error
                raise
            finally:
                self._hold(given)
        if refusal:
            warnings.warn(refusal, stacklevel=3)
        if on_cpu and options.optimized_model_filepath:
            _put_bodies_back(options.optimized_model_filepath)

    def _hold(self, source: Source) -> None:
        self._model_path = source if isinstance(source, str) else None
        self._model_bytes = source if isinstance(source, bytes) else None


def _only_cpu(providers: Sequence[Any] | None, options: ort.SessionOptions) -> bool:
    if not providers:
        return not options.has_providers()
    names = {provider if isinstance(provider, str) else provider[0] for provider in providers}
    return names & set(ort.get_available_providers()) <= _CPU_PROVIDERS


def _is_ort_format(source: Source) -> bool:
    return source[4:8] == b"ORTM" if isinstance(source, bytes) else source.lower().endswith(".ort")


def _rewritten(source: Source, options: ort.SessionOptions, convert: bool, cleanup: ExitStack) -> Source:
    """The model converted or restored: as bytes or, if it has external data, as a file until `cleanup`."""
    import onnx_ir as ir

    from . import files
    from .converter import rewrite
    from .ops.bodies import inline

    data_folder = _setting(options, _DATA_FOLDER)
    if isinstance(source, str):
        model = files.load(source, data_folder)
    else:
        model = files.parse(source, "the model", [Path(data_folder)])
    if not (rewrite(model).replacements if convert else inline(model)):
        return source
    # With either option, onnxruntime would look for a temporary data file where it is not.
    files_will_do = not (data_folder or options.optimized_model_filepath)
    if files.fits_one_file(model) and not (files_will_do and files.data_files(model)):
        return ir.to_proto(model).SerializeToString()
    if not files_will_do:
        raise OnnxNormError("with these options, a model over 2 GB needs `onnxnorm convert` first")
    folder = cleanup.enter_context(
        tempfile.TemporaryDirectory(prefix="onnxnorm-", ignore_cleanup_errors=True)
    )
    path = Path(folder, "model.onnx")
    files.save(model, path)
    return str(path)


def _setting(options: ort.SessionOptions, key: str) -> str:
    try:
        return options.get_session_config_entry(key)
    except RuntimeError:  # how onnxruntime says that it is unset
        return ""


def _put_bodies_back(path: str) -> None:
    """onnxruntime saves an optimised model without our functions, and then only the plugin could run it."""
    import onnx_ir as ir

    from .ops.bodies import define

    if is_converted(path):
        model = ir.load(path, "protobuf")
        define(model)
        ir.save(model, path, "protobuf")
