"""Vertex's messages, from descriptors that `make protos` exports, so that no SDK is imported."""

from functools import cache
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, json_format, message_factory
from google.protobuf.message import DecodeError

from endpoints.errors import invalid

VERSIONS = ("v1", "v1beta1")


@cache
def _pool() -> Any:
    pool, compiled = descriptor_pool.DescriptorPool(), Path(__file__).with_name("vertex.binpb")
    for file in descriptor_pb2.FileDescriptorSet.FromString(compiled.read_bytes()).file:
        pool.Add(file)
    return pool


@cache
def kind_of(name: str, version: str = "v1") -> Any:
    """A name with no package is Vertex's own."""
    full_name = name if "." in name else f"google.cloud.aiplatform.{version}.{name}"
    return message_factory.GetMessageClass(_pool().FindMessageTypeByName(full_name))


def parse(kind: Any, content: bytes) -> Any:
    try:
        return kind.FromString(content)
    except DecodeError:
        raise invalid(f"The message is not a valid {kind.__name__}.") from None


def to_json(message: Any) -> dict[str, Any]:
    try:
        return json_format.MessageToDict(message, descriptor_pool=_pool())
    except (TypeError, ValueError, json_format.Error) as error:
        raise invalid(f"The message cannot be read: {error}") from None


def from_json(kind: Any, value: Any) -> bytes:
    """Less the fields that are Roost's own."""
    message = json_format.ParseDict(
        value, kind(), ignore_unknown_fields=True, descriptor_pool=_pool()
    )
    return bytes(message.SerializeToString())
