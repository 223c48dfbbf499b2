"""Loads a model, or says in one line what is wrong with the file."""

import os
from functools import partial
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from ..support.errors import OnnxNormError
from .protos import from_proto, mend_text
from .soundness import Unsound, check_graph
from .tensors import PROTOBUF_LIMIT, data_files, replace_tensors, stored_at

StrPath = str | os.PathLike[str]

_LFS_POINTER = b"version https://git-lfs"
_SAMPLE = 4096


def load(path: StrPath, data_folder: StrPath | None = None) -> ir.Model:
    """Reads an ONNX file. External data is checked, then left on disk and mapped only while it is in use."""
    path = Path(path)
    try:
        if path.exists() and not path.is_file():
            raise OnnxNormError(f"{path} is {'a folder, ' * path.is_dir()}not a model file")
        if path.stat().st_size > PROTOBUF_LIMIT:
            raise OnnxNormError(f"{path} is over 2 GB, which no ONNX file can be: export with external data")
        folders = [Path(data_folder)] if data_folder else [path.parent, path.resolve().parent]
        return parse(path.read_bytes(), str(path), folders)
    except FileNotFoundError:
        raise OnnxNormError(f"{path} does not exist") from None
    except OSError as error:
        raise OnnxNormError(f"cannot read {error.filename or path}: {error.strerror}") from error


def parse(content: bytes, name: str, folders: list[Path]) -> ir.Model:
    """Reads a serialised model. Its external data is in the first of `folders`, or linked from it to any."""
    proto = _decode(content, name)
    del content
    try:
        if proto.training_info:
            raise NotImplementedError("training graphs")
        mend_text(proto)
        check_graph(proto.graph)
        model = from_proto(proto)
        _sort(model)
    except NotImplementedError as feature:
        raise OnnxNormError(f"{name} has {feature}, which are not supported") from None
    except Unsound as fault:
        raise OnnxNormError(f"{name} is not a valid ONNX model: {fault}") from None
    except ir.serde.SerdeError as error:
        raise OnnxNormError(f"{name} {_unreadable(error)}") from error
    for root in (model.graph, *(function.graph for function in model.functions.values())):
        replace_tensors(root, partial(_attach, name=name, folders=folders, model=model))
    return model


def _decode(content: bytes, name: str) -> onnx.ModelProto:
    if not content:
        raise OnnxNormError(f"{name} is empty")
    if content.startswith(_LFS_POINTER):
        raise OnnxNormError(f"{name} is a Git LFS pointer, not the model: run `git lfs pull`")
    if content[4:8] == b"ORTM":
        raise OnnxNormError(f"{name} is in onnxruntime's .ort format: use the .onnx file it was made from")
    try:
        proto = onnx.ModelProto.FromString(content)
    except DecodeError as error:
        if "depth" in str(error).lower():
            raise OnnxNormError(f"{name} nests its graphs too deeply to be read") from error
        proto = onnx.ModelProto()
    if not (proto.ir_version and proto.HasField("graph") and (proto.opset_import or proto.ir_version < 3)):
        if _is_text(content):
            raise OnnxNormError(
                f"{name} is text, not an ONNX model in binary form: if it is in one of ONNX's text formats, "
                "load it with onnx.load and save it under a name that ends in .onnx"
            )
        raise OnnxNormError(f"{name} is not an ONNX model, or is truncated")
    return proto


def _is_text(content: bytes) -> bool:
    return all(c.isprintable() or c.isspace() for c in content[:_SAMPLE].decode("utf-8-sig", "ignore"))


def _sort(model: ir.Model) -> None:
    """ONNX wants each node after those that it reads from, but onnxruntime takes any order."""
    try:
        model.graph.sort()
    except ValueError:
        raise Unsound("its nodes form a cycle") from None


def _unreadable(error: BaseException) -> str:
    while error.__cause__:
        error = error.__cause__
    if isinstance(error, UnicodeError):
        return "has a list of strings that are not UTF-8, which is not supported"
    return "is not a valid ONNX model: a type, an attribute or a tensor in it is malformed"


def _attach(tensor: ir.TensorProtocol, name: str, folders: list[Path], model: ir.Model) -> ir.TensorProtocol:
    if not isinstance(tensor, ir.ExternalTensor):
        return tensor
    location = os.fspath(tensor.location)
    file, files = _locate(location, name, folders), data_files(model)
    offset = tensor.offset or 0
    if offset < 0 or tensor.length not in (None, 0, tensor.nbytes):
        raise OnnxNormError(f"{name} gives the external tensor {tensor.name!r} a wrong offset or length")
    if file not in files:
        with file.open("rb") as stream:
            if stream.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise OnnxNormError(f"the external data {file} is a Git LFS pointer: run `git lfs pull`")
        files.add(file)
    if (size := file.stat().st_size) < (end := offset + tensor.nbytes):
        raise OnnxNormError(f"the external data {file} is truncated: {size} bytes, expected at least {end}")
    # Lazy, because a mapping that stayed open would hold one file descriptor for each tensor.
    return ir.LazyTensor(
        partial(stored_at, tensor, str(file), offset),
        tensor.dtype,
        tensor.shape,
        name=tensor.name,
        doc_string=tensor.doc_string,
        metadata_props=tensor.metadata_props,
    )


def _locate(location: str, name: str, folders: list[Path]) -> Path:
    """Links are followed as far as onnxruntime follows them, which covers the Hugging Face cache."""
    escapes = (
        "\0" in location or os.path.isabs(location) or Path(os.path.normpath(location)).parts[:1] == ("..",)
    )
    if not escapes:
        file = Path(os.path.realpath(folders[0] / location))
        if not file.is_file():
            raise OnnxNormError(f"{name} needs the external data {folders[0] / location}, which is missing")
        if any(file.is_relative_to(folder.resolve()) for folder in folders):
            return file
    raise OnnxNormError(f"{name} has external data outside its own folder, at {location!r}")
