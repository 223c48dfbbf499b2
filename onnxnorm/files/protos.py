"""Between protobuf and onnx-ir, for all that onnxruntime loads and onnx-ir alone would not carry."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache

import onnx
import onnx_ir as ir
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message

from ..support.errors import OnnxNormError

_STAND_IN = "onnxnorm.type:"


def from_proto(proto: onnx.ModelProto) -> ir.Model:
    """A type that onnx-ir lacks, such as ZipMap's, travels in a stand-in's denotation. `proto` is used up."""
    for kind in _types(proto):
        if not _is_plain(kind):
            denotation = _STAND_IN + kind.SerializeToString().hex()
            kind.CopyFrom(onnx.helper.make_sequence_type_proto(onnx.helper.make_tensor_type_proto(1, None)))
            kind.denotation = denotation
    return ir.serde.deserialize_model(proto)


def to_proto(model: ir.Model) -> onnx.ModelProto:
    proto = ir.serde.serialize_model(model)
    for kind in _types(proto):
        if kind.denotation.startswith(_STAND_IN):
            with suppress(ValueError):
                kind.ParseFromString(bytes.fromhex(kind.denotation.removeprefix(_STAND_IN)))
    return proto


def mend_text(proto: onnx.ModelProto) -> None:
    """Spells out, as in `caf\\xe9`, the bytes of names and comments that are not UTF-8."""
    outside = [value.name for value in (*proto.graph.input, *proto.graph.output)]
    if unreadable := [name for name in outside if isinstance(name, bytes)]:
        raise OnnxNormError(f"the name of its input or output {_escaped(unreadable[0])} is not UTF-8")
    pending: list[Message] = [proto]
    while pending:
        message = pending.pop()
        for field in _fields(message.DESCRIPTOR):
            content = getattr(message, field.name)
            if isinstance(content, bytes):
                setattr(message, field.name, _escaped(content))
            elif isinstance(content, Message):
                pending += [content] * message.HasField(field.name)
            elif field.message_type:
                pending += content
            elif not isinstance(content, str) and any(isinstance(text, bytes) for text in content):
                content[:] = [_escaped(text) if isinstance(text, bytes) else text for text in content]


def _graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        for inner in (attribute.g,) if attribute.HasField("g") else attribute.graphs:
            yield from _graphs(inner)


def _types(proto: onnx.ModelProto) -> Iterator[onnx.TypeProto]:
    for graph in _graphs(proto.graph):
        yield from (value.type for value in (*graph.input, *graph.output, *graph.value_info))


def _is_plain(kind: onnx.TypeProto) -> bool:
    case = kind.WhichOneof("value")
    if case in ("sequence_type", "optional_type"):
        return _is_plain(getattr(kind, case).elem_type)
    return case in (None, "tensor_type", "sparse_tensor_type")


@cache
def _fields(descriptor: Descriptor) -> list[FieldDescriptor]:
    """Those that may hold text. Reading any other could copy a tensor."""
    return [field for field in descriptor.fields if field.type in (field.TYPE_STRING, field.TYPE_MESSAGE)]


def _escaped(text: bytes) -> str:
    return text.decode(errors="backslashreplace")
