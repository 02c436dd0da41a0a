"""A job: one request in a replica, and what may come of a turn at it."""

import time
import traceback
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple, cast

from workers.dialects.base import Decoded, Dialect, Typed
from workers.errors import BadRequest, summarise
from workers.tensors import (
    WHOLE,
    Rows,
    Tensors,
    count_rows,
)

LEAST_TURN_S = 0.0005


class Job:
    """One request, from decoding to its last slice or chunk."""

    __slots__ = (
        "chunks",
        "decode_again",
        "decode_s",
        "dialect",
        "inputs",
        "link",
        "method",
        "model_s",
        "rows",
        "slices",
        "stream",
        "window",
        "wish",
    )

    chunks: Iterator[bytes | None] | None
    decode_again: Callable[[], Decoded] | None
    """With this the model may have the inputs to keep, which spares a copy."""
    window: int
    """How many more chunks its client has room for."""

    def __init__(
        self,
        link: Any,
        stream: int,
        dialect: Dialect,
        method: str,
        inputs: Rows | Tensors,
        wish: Any = None,
    ) -> None:
        self.link = link
        self.stream = stream
        self.dialect = dialect
        self.method = method
        self.inputs = inputs
        self.wish = wish
        self.rows = len(inputs) if isinstance(inputs, list) else count_rows(inputs)
        self.slices: tuple[Tensors, ...] = ()
        self.chunks = self.decode_again = None
        self.decode_s = self.model_s = 0.0

    def tensors(self) -> Tensors:
        if isinstance(self.inputs, list):
            self.inputs = self.dialect.stack(self.inputs)
        return self.inputs

    def restore(self) -> None:
        """After a run that failed, and may have changed its inputs."""
        if self.decode_again:
            self.inputs = self.decode_again()[1]

    def has_begun(self) -> bool:
        return type(self) is LongJob or bool(self.slices) or self.chunks is not None

    def shapes(self) -> list[tuple[int, ...]]:
        return [array.shape[1:] for array in self.tensors().values()]


class Failure(NamedTuple):
    status: int
    message: str
    error: Exception | None = None

    @classmethod
    def of(cls, error: Exception) -> "Failure":
        """Of reading a request."""
        if isinstance(error, BadRequest):
            return cls(error.status, str(error))
        traceback.print_exception(error)
        return cls(500, f"The body could not be read ({summarise(error)}).")


class Chunk(NamedTuple):
    content: bytes


Result = bytes | Failure | Chunk | None
"""A reply's body, or why there is none. After a chunk or None, the job has more to do."""


class LongJob(Job):
    """A request that does its own work, a turn at a time."""

    __slots__ = ("_turns",)

    def __init__(self, link: Any, stream: int, turns: Generator[None, None, Result]) -> None:
        self.link = link
        self.stream = stream
        self.rows = WHOLE
        self.decode_s = self.model_s = 0.0
        self._turns = turns

    def take_turn(self) -> Result:
        """Its work may yield more often than is worth a trip round the loop."""
        deadline = time.perf_counter() + LEAST_TURN_S
        try:
            while time.perf_counter() < deadline:
                next(self._turns)
        except StopIteration as end:
            return (
                Typed.of(end.value, b"")
                if isinstance(end.value, bytes)
                else cast(Result, end.value)
            )
        return None


def media_type_of(job: Job, body: bytes) -> bytes:
    return body.media_type if type(body) is Typed else job.dialect.media_type
