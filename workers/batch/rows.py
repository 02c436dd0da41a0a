"""What every format of input is read into: chunks of rows, and what became of each."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, BinaryIO

import msgspec

from workers.batch.spec import Batch
from workers.dialects import json_text
from workers.dialects.packed import Packed
from workers.dialects.values import to_json_values
from workers.dialects.vertex import to_predictions
from workers.tensors import Array

_split = msgspec.json.Decoder(list[msgspec.Raw]).decode


class Chunk(ABC):
    """Its rows are numbered from 0. Each has a fault, or is one of `sound`."""

    sound: Sequence[int]
    faults: dict[int, tuple[int, str]]
    """By row, an HTTP status and a sentence."""

    matrix: Array | None = None
    """The sound rows, if they are all numbers and that is what the model takes."""

    @abstractmethod
    def instances(self, start: int, stop: int) -> bytes:
        """Some of the sound rows, as a JSON list."""

    def packed(self, start: int, stop: int) -> Packed | None:
        """The same by columns, if they can be."""
        return None

    @abstractmethod
    def labels(self, rows: Sequence[int]) -> list[bytes]:
        """For each, the start of a JSON object that has its key or else its instance."""

    @abstractmethod
    def where(self, row: int) -> str: ...


class Numbers(Chunk):
    """One whose rows are all sound, for a model that takes only numbers."""

    matrix: Array

    def __init__(self, matrix: Array) -> None:
        self.matrix, self.sound, self.faults = matrix, range(len(matrix)), {}

    def instances(self, start: int, stop: int) -> bytes:
        return to_json(self.matrix[start:stop].tolist())


@dataclass
class Answers:
    """To a run of rows. The predictions are arrays by name, or else the JSON of each."""

    rows: Sequence[int]
    predictions: dict[str, Array] | list[bytes]
    explanations: list[bytes] = field(default_factory=list)

    def as_json(self) -> list[bytes]:
        if isinstance(self.predictions, list):
            return self.predictions
        return split(json_text.write(to_predictions(self.predictions)))


def split(listed: bytes) -> list[bytes]:
    """Each on one line, however a server spaced them."""
    return list(map(bytes, _split(listed.translate(None, b"\r\n"))))


def label(name: str, value: bytes) -> bytes:
    return b'{"%s":%s' % (name.encode(), value)


class Writer:
    """Of JSON Lines. A format's own writer takes only its own chunks."""

    suffix = ""

    def __init__(self, file: BinaryIO, batch: Batch) -> None:
        self.file = file
        self.batch = batch

    def write(self, chunk: Any, answers: Answers) -> None:
        columns = [chunk.labels(answers.rows), answers.as_json()]
        line = b'%s,"prediction":%s}\n'
        if answers.explanations:
            line, columns = (
                b'%s,"prediction":%s,"explanation":%s}\n',
                [*columns, answers.explanations],
            )
        self.file.write(b"".join([line % row for row in zip(*columns, strict=True)]))

    def close(self) -> None:
        pass


def to_json(value: Any) -> bytes:
    """With NaN left bare and integers of any size, as a replica reads them."""
    return json.dumps(value, separators=(",", ":"), default=_spelled).encode()


def _spelled(value: Any) -> Any:
    if isinstance(value, Decimal):
        return float(value)
    return spelled if (spelled := to_json_values(value)) is not value else str(value)
