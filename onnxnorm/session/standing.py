"""What a session runs on, and why."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import onnxruntime as ort

from ..ops.outline import outline_of
from ..support.errors import OnnxNormError
from ..support.text import printable
from .options import knows


@dataclass(frozen=True)
class Status:
    native: int
    """The number of nodes on our kernels."""
    reason: str
    verification: str = ""
    """How the conversion was checked, if it was made for this session."""

    def __str__(self) -> str:
        nodes = f"{self.native} node{'s run' if self.native > 1 else ' runs'} on onnxnorm's kernels"
        what = nodes if self.native else "It runs on standard operators, without onnxnorm's kernels"
        return printable(f"{what}: {self.reason}. {self.verification}".strip())


# By onnxruntime's inner session, which `set_providers` replaces.
_opened: WeakKeyDictionary[object, Status] = WeakKeyDictionary()


def remember(session: ort.InferenceSession, found: Status) -> None:
    _opened[session._sess] = found


def status(session: ort.InferenceSession) -> Status:
    """Of any session. One that onnxnorm did not open is judged by its model and options as they are now."""
    if not isinstance(session, ort.InferenceSession):
        raise OnnxNormError(f"status takes an onnxruntime.InferenceSession, not a {type(session).__name__}")
    if session._sess in _opened:
        return _opened[session._sess]
    nodes, options = (
        outline_of(session._model_path or session._model_bytes or b"").nodes,
        session._sess_options_initial,
    )
    remedy = "call onnxnorm.enable() before it is opened"
    if not nodes:
        return Status(0, f"the model is not converted; {remedy}")
    if options is None or not knows(options, "LayerNorm"):
        return Status(0, f"the model is converted, but the kernels are not registered; {remedy}")
    return Status(nodes, "the model is converted, and its options hold the kernels")
