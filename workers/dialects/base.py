"""The seam between a replica and a wire format."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from workers.tensors import Rows, Tensors

Body = bytes | Iterator[bytes]
"""An iterator is a reply that is streamed."""


class Typed(bytes):
    """A body whose media type is not its dialect's."""

    media_type: bytes

    @classmethod
    def of(cls, content: bytes, media_type: bytes) -> "Typed":
        body = cls(content)
        body.media_type = media_type
        return body


class Dialect(ABC):
    """Reads the requests, and writes the replies, of one kind of call to one signature."""

    media_type = b""
    """Of its replies. Empty is JSON."""

    @abstractmethod
    def decode(self, body: bytes) -> tuple[str, Rows | Tensors]:
        """The method to call and its inputs. Only requests with equal methods are merged."""

    def stack(self, rows: Rows) -> Tensors:
        raise NotImplementedError

    @abstractmethod
    def encode(self, outputs: Tensors, counts: Sequence[int]) -> Sequence[Body]:
        """A body for each run of rows."""
