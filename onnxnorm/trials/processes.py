"""Runs a function in a new interpreter, which may crash, and in which nothing has been loaded yet."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import ParamSpec, TypeVar

from ..support.errors import OnnxNormError
from ..support.forking import no_fork

P = ParamSpec("P")
R = TypeVar("R")

# Not multiprocessing: it would import the caller's main script again.
_CHILD = f"import sys; sys.path.append(sys.argv[1]); from {__name__} import _answer; _answer()"


class ProcessError(OnnxNormError):
    def __init__(self, status: int, last_words: str) -> None:
        super().__init__(last_words if status == 1 else f"the process ends with status {status}")
        self.status = status


def in_new_process(function: Callable[P, R], *arguments: P.args, **keywords: P.kwargs) -> R:
    if getattr(sys, "frozen", False) or not sys.executable:  # it would start the application again
        raise ProcessError(1, "this program has no Python interpreter to start")
    command = [sys.executable, "-P", "-c", _CHILD, os.fspath(Path(__file__).parents[2])]
    job, pipe = pickle.dumps((function, arguments, keywords)), subprocess.PIPE
    with no_fork:  # a fork would inherit the child's ends of the pipes, and keep them from ever closing
        child = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=_environment())
    with child:
        try:
            result, words = child.communicate(job)
        finally:
            child.kill()  # in case this process is interrupted
    if child.returncode:
        raise ProcessError(child.returncode, words.decode(errors="replace").strip().rpartition("\n")[2])
    return pickle.loads(result)


def _environment() -> dict[str, str]:
    """It finds modules where this process does. Its sessions are not the user's, so it reports none."""
    return os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, filter(None, sys.path))),
        "ORT_DISABLE_TELEMETRY": "1",
    }


def _answer() -> None:
    with open(os.dup(1), "wb") as results:
        os.dup2(2, 1)  # whatever else is printed
        function, arguments, keywords = pickle.load(sys.stdin.buffer)
        try:
            pickle.dump(function(*arguments, **keywords), results)
        except OnnxNormError as error:
            sys.exit(str(error))
