"""What a worker tells the child that cuts a job's input, or that runs one piece of it."""

from typing import Any

from msgspec import Struct

from workers.signature import Signature


class Shaping(Struct, rename="camel"):
    """Vertex's `instanceConfig`: how a row of the input becomes an instance."""

    instance_type: str = ""
    key_field: str = ""
    included_fields: list[str] = []
    excluded_fields: list[str] = []

    def fields_of(self, names: list[str]) -> list[str]:
        left_out = {self.key_field, *self.excluded_fields}
        return self.included_fields or [name for name in names if name not in left_out]


class Piece(Struct):
    """A range of one file: of its bytes, or of Parquet's row groups."""

    file: str
    uri: str
    start: int
    stop: int
    first_line: int = 1
    number: int = 0
    count: int = 1
    """Of all the job's pieces."""
    elsewhere: list[list[str]] = []
    """Rows of cells that show how all of a CSV file spells its values."""
    rows: tuple[int, int] | None = None
    """A range, if it has only some of the rows of its row groups."""
    threads: int = 1
    """That read it."""


class Batch(Struct):
    input_format: str
    output_format: str
    shaping: Shaping
    signature: Signature
    parameters: Any
    explains: bool
    batch_size: int
    """The rows in one request, or 0 to let the model's speed decide."""
    core_bytes: int = 0
    """While the input is cut: one core's share of it."""
