"""The session class, which chooses the form of the model that onnxruntime gets to see."""

import warnings
from collections.abc import Sequence
from contextlib import ExitStack

import onnxruntime as ort

from ..runtime import plugin
from ..support.errors import OnnxNormError
from ..support.forking import no_fork
from .options import knows, setting
from .sniffing import Source, defines_ours, is_converted, is_ort_format

Providers = Sequence[str | tuple[str, object]] | None

_CPU_PROVIDERS = {"CPUExecutionProvider", "AzureExecutionProvider"}  # the second only adds remote calls
_SIGNS_OF_TWO_LIBRARIES = ("Domain already set", "Conflicting with a registered kernel")
_LEAVE_IT_OUT = "leave onnxruntime-extensions out of them, as onnxnorm brings it"


class InferenceSession(ort.InferenceSession):
    """Takes onnxruntime's arguments, and runs the model on our kernels.

    A model that is not converted yet is converted as it loads, at full precision and unverified. Where that
    cannot be done, or would change what the options mean, it runs on standard operators, with one warning.
    So it does, silently, with a provider other than the CPU, so that no node is pulled to the CPU.
    """

    _model_path: str | None
    _model_bytes: bytes | None
    _sess_options: ort.SessionOptions | None

    # onnxruntime comes here again from `set_providers` and when a provider fails, and each time the model is
    # prepared anew. So nothing but what the caller passed is kept between.
    def _create_inference_session(self, providers: Providers, *arguments: object) -> None:
        given = self._model_path or self._model_bytes or b""
        options = self._sess_options = self._sess_options or ort.SessionOptions()
        with ExitStack() as cleanup:
            with no_fork:
                on_cpu = _only_cpu(providers, options)
                obstacle = _obstacle(options) if on_cpu else None
                source, refusal = _prepared(given, options, on_cpu and not obstacle, cleanup)
            complaint = refusal or (obstacle and f"onnxnorm runs the model on standard operators: {obstacle}")
            self._hold(source)
            try:
                super()._create_inference_session(providers, *arguments)
            except Exception as error:
                if any(sign in str(error) for sign in _SIGNS_OF_TWO_LIBRARIES):
                    raise OnnxNormError(
                        f"the options hold two libraries for one domain: {_LEAVE_IT_OUT}"
                    ) from error
                if complaint:
                    error.add_note(complaint)
                raise
            finally:
                self._hold(given)
        if complaint:
            warnings.warn(complaint, stacklevel=3)
        elif on_cpu and is_converted(options.optimized_model_filepath):
            with no_fork:
                from .rewriting import put_bodies_back

                put_bodies_back(options.optimized_model_filepath)

    def _hold(self, source: Source) -> None:
        self._model_path = source if isinstance(source, str) else None
        self._model_bytes = source if isinstance(source, bytes) else None


def _only_cpu(providers: Providers, options: ort.SessionOptions) -> bool:
    if not providers:
        return not options.has_providers()
    names = {provider[0] if isinstance(provider, tuple) else str(provider) for provider in providers}
    return names & set(ort.get_available_providers()) <= _CPU_PROVIDERS


def _obstacle(options: ort.SessionOptions) -> str | None:
    """Gives the options our operators, and says why they will be of no use, if so."""
    if not plugin.is_registered(options) and not knows(options, "LayerNorm"):
        if knows(options, "Inverse"):
            return f"the options already hold a library for our domain; {_LEAVE_IT_OUT}"
        plugin.add_library(options)
    if clashes := plugin.name_clashes():
        return f"an @onnx_op is named {clashes[0]}, like one of our operators"
    saved = options.optimized_model_filepath
    if saved and (setting(options, "save_model_format") or saved.rpartition(".")[2].upper()) == "ORT":
        return "it is to be saved in the .ort format, which cannot hold our operators' definitions"
    return None


def _prepared(
    source: Source, options: ort.SessionOptions, native: bool, cleanup: ExitStack
) -> tuple[Source, str]:
    """The model with our operators if `native`, else without. Failing that, as it is, and why."""
    has_ours = defines_ours(source) if plugin.name_clashes() else is_converted(source)
    if native == has_ours or is_ort_format(source):
        return source, ""
    from .rewriting import rewritten

    try:
        return rewritten(source, options, native, cleanup), ""
    except (OnnxNormError, OSError, MemoryError) as error:
        return source, f"onnxnorm leaves the model as it is: {error}"
