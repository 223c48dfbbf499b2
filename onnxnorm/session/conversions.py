"""The verified conversion of a session's model: from the cache, or made in a process of its own.

That process takes with it the memory that verification needs, and any crash on the generated inputs.
"""

import json
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import onnxruntime as ort

from ..ops.outline import Source, outline_of
from ..support import cache
from ..support.errors import OnnxNormError
from ..support.forking import no_fork
from ..support.scratch import remove, scratch_folder

FILE_NAME = "model.onnx"
_PATIENCE = 900  # seconds, after which another process's conversion is taken to hang


class Settings(NamedTuple):
    precision: str = "full"
    skip_padding: bool = False


class Request(NamedTuple):
    source: Source
    data_folder: str
    """Where its external data is, if the options say so."""
    in_one_file: bool

    @property
    def folder(self) -> Path:
        return (
            Path(self.source).parent
            if isinstance(self.source, str) and not self.data_folder
            else Path(self.data_folder)
        )


class Record(NamedTuple):
    """What became of a model. A failure that would recur is kept too."""

    nodes: int = 0
    verification: str = ""
    failure: str = ""


def converted(
    request: Request, locations: Collection[str], settings: Settings, cleanup: ExitStack
) -> tuple[Path, int, str]:
    """The file, which lasts until `cleanup`; how many nodes of ours it has; and how it was verified."""
    key = _key(request, locations, settings)
    if not (found := _cached(key)):
        with _one_at_a_time():
            found = _cached(key) or _made(key, request, locations, settings, cleanup)
    record, folder = found
    if record.failure:
        raise OnnxNormError(record.failure)
    return folder / FILE_NAME, record.nodes, record.verification


def _key(request: Request, locations: Collection[str], settings: Settings) -> str:
    """From the contents: a file's name, size and times can all stay as they are while it changes."""
    source = Path(request.source) if isinstance(request.source, str) else request.source
    contents = [source, *(request.folder / location for location in sorted(locations))]
    for content in contents:
        if isinstance(content, Path) and not content.is_file():
            raise OnnxNormError(f"{content} {'is not a file' if content.exists() else 'does not exist'}")
    return cache.key_of(*map(cache.digest_of, contents), settings, request.in_one_file, ort.__version__)


def _cached(key: str) -> tuple[Record, Path] | None:
    found = cache.MODELS.find(key)
    return found and (Record(*json.loads(found[0])), found[1])


@contextmanager
def _one_at_a_time() -> Iterator[None]:
    """Workers that start together would each convert the same model, and together run out of memory."""
    with no_fork:  # not for longer: a fork would wait for it while holding a lock of filelock's
        from filelock import FileLock

    with ExitStack() as held:
        with suppress(OSError, NotImplementedError):
            held.enter_context(FileLock(cache.MODELS.folder() / "lock", _PATIENCE, mode=0o600))
        yield


def _made(
    key: str, request: Request, locations: Collection[str], settings: Settings, cleanup: ExitStack
) -> tuple[Record, Path]:
    with suppress(OSError):  # the cache is full, or not to be written
        cleanup.callback(remove, draft := cache.MODELS.draft(key))
        record = _in_new_process(request, settings, draft)
        is_current = key == _key(request, locations, settings)
        return record, cache.MODELS.keep(key, json.dumps(record).encode(), draft) if is_current else draft
    folder = cleanup.enter_context(scratch_folder())
    return _in_new_process(request, settings, folder), folder


def _in_new_process(request: Request, settings: Settings, folder: Path) -> Record:
    with no_fork:
        from ..trials.processes import in_new_process

    if isinstance(outcome := in_new_process(_convert, request, settings, folder / FILE_NAME), OSError):
        raise outcome
    return outcome


def _convert(request: Request, settings: Settings, destination: Path) -> Record | OSError:
    from .rewriting import convert_for_session

    try:
        verification = convert_for_session(request, settings, destination)
        return Record(outline_of(str(destination)).nodes, verification)
    except OSError as error:
        return error
    except OnnxNormError as error:
        destination.unlink(missing_ok=True)
        return error.__cause__ if isinstance(error.__cause__, OSError) else Record(failure=str(error))
