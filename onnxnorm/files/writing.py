"""Writes a model so that, whenever the process dies, the destination is the old model or the new one.

Two files cannot be replaced at once. So a data file is named after its content and never overwrites a
different one, and the only step that changes anything is the final rename of the model. No data file is ever
removed: a copy of an earlier model, wherever it is now, may need it.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import onnx_ir as ir

from ..support.errors import OnnxNormError
from ..support.scratch import release_files, scratch_folder
from .protos import to_proto
from .reading import StrPath
from .tensors import data_files, fits_one_file, replace_tensors, stored_at

_INLINE_BYTES = 1024  # shape inference cannot read external tensors
_ALIGNMENT = 64  # onnxruntime maps the file, so this is the alignment that kernels see
_DIGEST_LENGTH = 12
_OTHER_FORMATS = {
    ".ort",
    ".json",
    ".onnxjson",
    ".onnxtext",
    ".onnxtxt",
    ".pbtxt",
    ".prototxt",
    ".textproto",
    ".txtpb",
}


def check_destination(destination: StrPath) -> None:
    """Fails now on what would only fail after the work is done."""
    path = Path(destination)
    if path.suffix.lower() in _OTHER_FORMATS:
        raise OnnxNormError(
            f"cannot write {path}: the result is a binary ONNX file, and a name that ends in {path.suffix} "
            "would make it be read as another format. End it in .onnx"
        )
    if not os.path.isdir(path.parent):
        raise OnnxNormError(f"cannot write {path}: there is no folder {path.parent}")
    if os.path.exists(path) and not path.is_file():
        raise OnnxNormError(
            f"cannot write {path}: it is {'a folder' if path.is_dir() else 'not a regular file'}"
        )


def save(model: ir.Model, destination: StrPath) -> None:
    """`staged`, with nothing to check."""
    with staged(model, destination):
        pass


@contextmanager
def staged(model: ir.Model, destination: StrPath) -> Iterator[Path]:
    """Writes `model` to a temporary path, and moves it to `destination` unless the block raises.

    The model is of no further use.
    """
    destination = Path(destination)
    check_destination(destination)
    if destination.resolve() in data_files(model):
        raise OnnxNormError(f"cannot write {destination}: it holds the model's external data")
    with ExitStack() as cleanup:
        with _explained(destination):
            draft = cleanup.enter_context(scratch_folder(destination.parent)) / destination.name
            # A model that came with external data keeps it.
            data = _write_data(model, draft) if data_files(model) or not fits_one_file(model) else None
            with _durable(draft) as stream:
                stream.write(to_proto(model).SerializeToString(deterministic=True))
        del model
        yield draft
        release_files()
        with _explained(destination):
            if destination.exists():
                shutil.copymode(destination, draft)
            if data:
                data.replace(destination.with_name(data.name))
            draft.replace(destination)


def write_scratch(model: ir.Model, folder: Path) -> Path:
    """Writes a model that is only to be loaded, with none of the care that takes time. It is used up."""
    folder.mkdir(exist_ok=True)
    with (folder / "weights").open("wb") as file:
        offsets = _spill(model, file, file.tell)
    _refer(model, "weights", offsets)
    (path := folder / "model.onnx").write_bytes(to_proto(model).SerializeToString())
    return path


def other_data_files(path: StrPath) -> list[Path]:
    """Those that were written for earlier models at this path, and that the one there now does not need."""
    path = Path(path)
    ours = re.compile(rf"{re.escape(path.name)}\.[0-9a-f]{{{_DIGEST_LENGTH}}}\.data")
    found = sorted(file for file in path.parent.iterdir() if ours.fullmatch(file.name))
    content = path.read_bytes() if found else b""
    return [file for file in found if os.fsencode(file.name) not in content]


@contextmanager
def _explained(destination: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OnnxNormError(f"cannot write {destination}: {error.strerror or error}") from error


class _Hashing:
    """Hashes a file as it is written. It hides the descriptor, through which tensors would bypass it."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self.digest = file, hashlib.sha256()

    def write(self, data: bytes | memoryview) -> None:
        self._file.write(data)
        self.digest.update(data)


@contextmanager
def _durable(path: Path) -> Iterator[BinaryIO]:
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def _write_data(model: ir.Model, draft: Path) -> Path | None:
    """Moves the large tensors into a file beside `draft`, one at a time."""
    unnamed = draft.with_name(f"{draft.name}.data")
    with _durable(unnamed) as file:
        stream = _Hashing(file)
        offsets = _spill(model, stream, file.tell)
    if not offsets:
        return None
    name = f"{draft.name}.{stream.digest.hexdigest()[:_DIGEST_LENGTH]}.data"
    _refer(model, name, offsets)
    return unnamed.replace(draft.with_name(name))


def _spill(
    model: ir.Model, stream: BinaryIO | _Hashing, position: Callable[[], int]
) -> dict[ir.TensorProtocol, int]:
    """Writes the large tensors, and gives the offset of each."""
    offsets: dict[ir.TensorProtocol, int] = {}

    def write(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if tensor.dtype != ir.DataType.STRING and tensor.nbytes >= _INLINE_BYTES and tensor not in offsets:
            stream.write(bytes(-position() % _ALIGNMENT))
            offsets[tensor] = position()
            if isinstance(tensor, ir.LazyTensor):  # packed weights, of which `tofile` would make a copy
                stream.write(tensor.numpy().reshape(-1).view("uint8").data)
            else:
                tensor.tofile(stream)  # type: ignore[attr-defined]
        return tensor

    replace_tensors(model.graph, write)
    return offsets


def _refer(model: ir.Model, file: str, offsets: dict[ir.TensorProtocol, int]) -> None:
    replace_tensors(
        model.graph, lambda tensor: stored_at(tensor, file, offsets[tensor]) if tensor in offsets else tensor
    )
