"""CSV as people and spreadsheets save it, cut into a header and rows of cells."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from workers.errors import BadRequest

MAX_TITLE_LINES = 20

# In order of preference, since a file that uses one of the first may hold decimal commas.
_SEPARATORS = ("\t", ";", "|", ",")
_SAMPLE_LINES = 50

csv.field_size_limit(1 << 30)  # A cell may be a whole document. The body has its own limit.


class Line(NamedTuple):
    number: int
    cells: list[str]


class Sheet(NamedTuple):
    header: list[str] | None
    lines: list[Line]
    separator: str
    header_line: int = 0
    elsewhere: Sequence[Line] = ()
    """If this is part of a file: cells that show how the rest of it spells numbers and dates."""


def named_width(header: Sequence[str]) -> int:
    """Up to its last name. A spreadsheet may pad it with empty cells."""
    return max(at + 1 for at, name in enumerate(header) if name)


def fold(name: str) -> str:
    """A column's name, less what people vary: case, and how words are joined."""
    return re.sub(r"[\s_-]+", "", name.casefold())


def read_sheet(
    body: bytes, width: int | None, is_header: Callable[[Sequence[str]], bool], strict: bool = True
) -> Sheet:
    """Whatever comes before the header is a title. With no header, every line is a row.

    A body that is only the start of a file cannot be `strict`, since it may end inside quotes.
    """
    text = _decoded(body)

    def fit(separator: str) -> tuple[bool, bool, int]:
        sample = list(islice(_lines(text, separator, strict=False), _SAMPLE_LINES))
        widths = Counter(len(line.cells) for line in sample)
        usual, count = max(widths.items(), key=lambda pair: pair[::-1], default=(0, 0))
        has_header = any(
            len(cells) > 1 and is_header(cells) for _, cells in sample[:MAX_TITLE_LINES]
        )
        return has_header, usual == width, count * (usual > 1) or separator == ","

    separator = max(_SEPARATORS, key=fit)
    lines = list(_lines(text, separator, strict))
    for at, line in enumerate(lines[:MAX_TITLE_LINES]):
        # A title is narrower than the header. A line as wide is a row, and is never dropped.
        if is_header(line.cells) and all(_filled(t) < _filled(line) for t in lines[:at]):
            return Sheet(
                [cell.strip() for cell in line.cells], lines[at + 1 :], separator, line.number
            )
    return Sheet(None, lines, separator)


def lines_of(block: bytes, separator: str, first_number: int) -> list[Line]:
    """Of some whole records from the middle of a file."""
    return list(_lines(_decoded(block, first_number), separator, True, first_number))


def _decoded(body: bytes, first_number: int = 1) -> str:
    try:
        return body.decode("utf-8-sig" if first_number == 1 else "utf-8")
    except UnicodeDecodeError as error:
        line = first_number + error.object.count(b"\n", 0, error.start)
        raise BadRequest(f"The CSV is not UTF-8 ({error.reason} on line {line})") from None


def _filled(line: Line) -> int:
    return sum(bool(cell.strip()) for cell in line.cells)


def _lines(text: str, separator: str, strict: bool, first_number: int = 1) -> Iterator[Line]:
    stream = io.StringIO(text, newline="")
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=strict)
    ended = before = first_number - 1
    try:
        for cells in reader:
            ended = before + reader.line_num
            if any(map(str.strip, cells)):
                yield Line(ended, cells)
    except csv.Error as error:
        raise BadRequest(f"Line {ended + 1} is not valid CSV: {error}") from None
