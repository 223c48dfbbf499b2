"""Tries a converted model on onnxruntime alone. That takes a process of its own, since it may crash."""

import signal
from collections.abc import Sequence

from ..files import StrPath
from ..trials.processes import ProcessError, in_new_process
from ..trials.sessions import Feeds, Outputs, run_on_stock
from .outcome import MismatchError


def run_without_plugin(a: StrPath, b: StrPath, feeds: Sequence[Feeds]) -> list[Outputs] | None:
    """The results of `b`. None if `a` does no better, as one that needs a library of its own does."""
    try:
        return in_new_process(run_on_stock, b, list(feeds))
    except ProcessError as failure:
        if failure.status == -getattr(signal, "SIGKILL", 0):
            raise MemoryError from failure
        try:
            in_new_process(run_on_stock, a, list(feeds))
        except ProcessError:
            return None
        raise MismatchError(
            f"without the plugin, the second model fails where the original runs: {failure}"
        ) from failure
