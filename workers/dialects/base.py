"""The seam between a replica and a wire format."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from workers.link import CallHead
from workers.tensors import WHOLE, Rows, Tensors, take_rows

Body = bytes | Iterator[bytes | None]
"""An iterator is advanced a turn at a time. What it yields is streamed, and what it returns is the
rest of the reply: all of it, if it has yielded only None."""

Decoded = tuple[str, Rows | Tensors] | tuple[str, Rows | Tensors, Any]
"""The method to call, its inputs, and perhaps a wish for the form of the reply."""

Decode = Callable[[bytes], Decoded]


class Served(NamedTuple):
    """What the short dialects call a deployed model."""

    name: str = ""
    version: str = "0"


class Part(Protocol):
    """One request's share of a batch."""

    method: str
    rows: int
    wish: Any


def each_part(outputs: Tensors, parts: Sequence[Part]) -> Iterator[tuple[Part, Tensors]]:
    end = 0
    for part in parts:
        start, end = end, end + part.rows
        yield part, outputs if part.rows == WHOLE else take_rows(outputs, start, end)


class Typed(bytes):
    """A body whose media type is not its dialect's. Further header lines may follow the type."""

    media_type: bytes

    @classmethod
    def of(cls, content: bytes, media_type: bytes) -> "Typed":
        body = cls(content)
        body.media_type = media_type
        return body


class Answered(Exception):
    """Raised by a dialect for a request that the model need not run for."""

    def __init__(self, body: bytes) -> None:
        self.body = body


class Dialect(ABC):
    """Reads the requests, and writes the replies, of one kind of call to one signature."""

    media_type = b""
    """Of its replies. Empty is JSON."""

    @abstractmethod
    def decode(self, body: bytes) -> Decoded:
        """Only requests with equal methods are merged."""

    def decoder(self, head: CallHead) -> Decode:
        """For a dialect that needs more of a head than what chose it."""
        return self.decode

    def stack(self, rows: Rows) -> Tensors:
        raise NotImplementedError

    @abstractmethod
    def encode(self, outputs: Tensors, parts: Sequence[Part]) -> Sequence[Body]:
        """A body for each part."""


class Describing(Dialect):
    """It has one answer, about the model."""

    answer: bytes

    def decode(self, body: bytes) -> Decoded:
        raise Answered(self.answer)

    def encode(self, outputs: Tensors, parts: Sequence[Part]) -> Sequence[Body]:
        return [self.answer] * len(parts)
