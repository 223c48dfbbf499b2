"""Chooses the form of the model that onnxruntime gets to see."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import onnxruntime as ort

from ..ops.outline import Outline, Source, is_ort_format, outline_of
from ..runtime import plugin
from ..support.errors import OnnxNormError
from ..support.forking import no_fork
from ..support.text import printable
from .conversions import Request, Settings, converted
from .options import knows, setting, supplied
from .standing import Status, remember

Providers = Sequence[str | tuple[str, object]] | None

_CPU_PROVIDERS = {"CPUExecutionProvider", "AzureExecutionProvider"}  # the second only adds remote calls
_SIGNS_OF_TWO_LIBRARIES = ("Domain already set", "Conflicting with a registered kernel")
_LEAVE_IT_OUT = "leave onnxruntime-extensions out of them, as onnxnorm brings it"


class _Choice(NamedTuple):
    source: Source
    status: Status
    is_setback: bool = False
    """Whether the user would expect our kernels, and does not get them."""


def open_session(
    session: ort.InferenceSession, create: Callable[[], None], providers: Providers, settings: Settings
) -> None:
    """`create` opens the model that the session holds, which is afterwards the given one again."""
    given = session._model_path or session._model_bytes or b""
    options = session._sess_options = session._sess_options or ort.SessionOptions()
    with ExitStack() as cleanup:
        cleanup.callback(_hold, session, given)
        try:
            choice = _choose(given, options, _only_cpu(providers, options), settings, cleanup)
        except (OnnxNormError, OSError, MemoryError) as error:
            choice = _left(given, error)
        choice = _open(session, create, choice, given)
    remember(session, choice.status)
    if choice.is_setback:
        name = given if isinstance(given, str) else "A model in memory"
        warnings.warn(printable(f"{name}: {choice.status}"), stacklevel=4)  # whoever opens the session
    elif choice.status.native and outline_of(options.optimized_model_filepath).nodes:
        with no_fork:
            from .rewriting import put_bodies_back

            put_bodies_back(options.optimized_model_filepath)


def _open(
    session: ort.InferenceSession, create: Callable[[], None], choice: _Choice, given: Source
) -> _Choice:
    _hold(session, choice.source)
    try:
        create()
    except Exception as error:
        if any(sign in str(error) for sign in _SIGNS_OF_TWO_LIBRARIES):
            raise OnnxNormError(f"the options hold two libraries for one domain: {_LEAVE_IT_OUT}") from error
        if choice.source is given or not choice.status.native:
            if choice.is_setback:
                error.add_note(str(choice.status))
            raise
        choice = _left(given, f"onnxruntime does not load it converted ({error})")
    else:
        return choice
    return _open(session, create, choice, given)


def _hold(session: ort.InferenceSession, source: Source) -> None:
    session._model_path = source if isinstance(source, str) else None
    session._model_bytes = source if isinstance(source, bytes) else None


def _left(source: Source, cause: object) -> _Choice:
    return _Choice(source, Status(0, f"onnxnorm leaves the model as it is: {cause}"), is_setback=True)


def _choose(
    given: Source, options: ort.SessionOptions, on_cpu: bool, settings: Settings, cleanup: ExitStack
) -> _Choice:
    with no_fork:
        outline, obstacle = (
            outline_of(given),
            _obstacle(options) if on_cpu else "it has a provider other than the CPU",
        )
    if obstacle:
        # A node may have the name of one of ours and be the user's own.
        if outline.has_bodies or (outline.nodes and not plugin.name_clashes()):
            request = _request(given, outline, options)
            with no_fork:
                from .rewriting import restored

                given = restored(request, cleanup)
        return _Choice(given, Status(0, obstacle), is_setback=on_cpu)
    if outline.nodes:
        return _Choice(given, Status(outline.nodes, "the model was converted already"))
    if is_ort_format(given):
        return _Choice(given, Status(0, "a model in the .ort format cannot be converted"))
    path, nodes, verification = converted(
        _request(given, outline, options), outline.locations, settings, cleanup
    )
    if not nodes:
        return _Choice(given, Status(0, "the model has nothing that ours would speed up"))
    return _Choice(
        str(path),
        Status(nodes, f"it was converted for this session, at precision {settings.precision}", verification),
    )


def _request(source: Source, outline: Outline, options: ort.SessionOptions) -> Request:
    if name := supplied(options, outline.tensors, outline.locations):
        raise OnnxNormError(f"the options supply {name!r} in place of what the model stores")
    data_folder = setting(options, "model_external_initializers_file_folder_path")
    # With either option, onnxruntime would look for our data file where it is not.
    return Request(source, data_folder, in_one_file=bool(data_folder or options.optimized_model_filepath))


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
