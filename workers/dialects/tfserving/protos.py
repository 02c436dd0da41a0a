"""The classes of `serving.proto`, in a pool of their own so that TensorFlow's do not clash."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from workers.errors import BadRequest

_compiled = Path(__file__).with_name("serving.binpb").read_bytes()
_files = descriptor_pb2.FileDescriptorSet.FromString(_compiled).file
_classes = message_factory.GetMessages(_files, descriptor_pool.DescriptorPool())

messages: Any = SimpleNamespace(**{kind.__name__: kind for kind in _classes.values()})


def parse(kind: Any, content: bytes) -> Any:
    try:
        return kind.FromString(content)
    except DecodeError:
        raise BadRequest(f"The message is not a valid {kind.__name__}") from None
