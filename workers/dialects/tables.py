"""CSV to instances, and predictions to CSV."""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from workers.dialects import json_text
from workers.dialects.cells import MISSING, BadCell, decimal_marks, is_numeric, read_column
from workers.dialects.grids import Grid
from workers.dialects.instances import to_tensors
from workers.dialects.npy import from_array
from workers.dialects.quick import matrix_of
from workers.dialects.sheets import Sheet, fold, named_width, read_sheet
from workers.errors import BadRequest, some_fields
from workers.signature import Field, Signature
from workers.tensors import Array, Tensors


def read(body: bytes, signature: Signature) -> Tensors:
    if (matrix := _plain_numbers(body, signature)) is not None:
        return from_array(matrix, signature)
    return to_tensors(to_instances(open_sheet(body, signature), signature), signature)


def _plain_numbers(body: bytes, signature: Signature) -> Array | None:
    """The quick way, for numbers and commas alone under the model's own header or none."""
    if (wanted := matrix_of(signature)) is None:
        return None
    first, _, rest = body.partition(b"\n")
    is_header = signature.named and first.rstrip(b"\r") == ",".join(signature.names).encode()
    rows = rest if is_header and len(signature.names) == wanted.width else body
    if rows[:1] not in b"-+.,0123456789" or not rows or has_numeric_names(signature):
        return None
    grid = Grid.of(rows, ",")
    return grid.numbers(range(grid.width)) if grid and grid.width == wanted.width else None


def has_numeric_names(signature: Signature) -> bool:
    """Then a first line of numbers may be a header, in another order."""
    return bool(re.search(r"\n\d", "\n".join(("", *signature.names))))


def _flat_fields(signature: Signature) -> list[Field]:
    """A column for each input, or for each value of an input that is a vector."""
    fields = []
    for field in signature.inputs:
        if None in field.shape or len(field.shape) > 1:
            raise BadRequest(f"Input {field.name!r} is not a flat row, so CSV cannot hold it")
        size = math.prod(filter(None, field.shape))
        fields += [field] if size == 1 else [Field(f"x{at}", field.dtype) for at in range(size)]
    return fields


def _by_name(signature: Signature) -> bool:
    return signature.named and len(_flat_fields(signature)) == len(signature.inputs)


def open_sheet(body: bytes, signature: Signature) -> Sheet:
    if not (sheet := find_sheet(body, signature)).lines:
        raise BadRequest("The CSV has no rows")
    return sheet


def find_sheet(body: bytes, signature: Signature, strict: bool = True) -> Sheet:
    fields = _flat_fields(signature)
    wanted = {fold(field.name) for field in fields if not field.unused}

    def names_columns(cells: Sequence[str]) -> bool:
        return 2 * len(wanted.intersection(map(fold, cells))) >= len(wanted)

    def holds_no_number(cells: Sequence[str]) -> bool:
        """Every cell is a word, in a table that has numbers."""
        words = [cell.strip().lower() for cell in cells if cell.strip()]
        values = MISSING | {"true", "false", "yes", "no", "inf", "-inf", "infinity", "-infinity"}
        wordy = all(re.search(r"[^\W\d_eE]", word) and word not in values for word in words)
        numeric = not fields or any(map(is_numeric, fields))
        return numeric and wordy and len(words) >= max(len(fields), 1 + (not fields))

    by_name = bool(fields) and _by_name(signature)
    return read_sheet(
        body, len(fields) or None, names_columns if by_name else holds_no_number, strict
    )


def columns_of(sheet: Sheet, width: int) -> list[tuple[str, ...]]:
    """A spreadsheet may pad its lines with empty cells."""
    for number, cells in sheet.lines:
        if len(cells) < width or (len(cells) > width and any(map(str.strip, cells[width:]))):
            raise BadRequest(f"Line {number} has {len(cells)} cells, and {width} were expected")
    return list(zip(*(cells[:width] for _, cells in sheet.lines), strict=True))


def named_columns(sheet: Sheet) -> list[tuple[str, tuple[str, ...]]]:
    """A column with no name is padding, or the index that pandas writes."""
    header = sheet.header or []
    width = named_width(header)
    return [pair for pair in zip(header, columns_of(sheet, width), strict=False) if pair[0]]


def pick_columns(sheet: Sheet, signature: Signature) -> list[tuple[str, ...]]:
    """The cells of each of the signature's columns. Where there are names, others are ignored."""
    fields = _flat_fields(signature)
    if sheet.header is None:
        return columns_of(sheet, len(fields))
    found = named_columns(sheet)
    if not _by_name(signature):
        if len(found) != len(fields):
            raise BadRequest(f"The CSV has {len(found)} columns, and the model takes {len(fields)}")
        return [cells for _, cells in found]

    own = {field.name for field in fields}
    exact: defaultdict[str, list[tuple[str, ...]]] = defaultdict(list)
    loose: defaultdict[str, list[tuple[str, ...]]] = defaultdict(list)
    for name, cells in found:
        (exact[name] if name in own else loose[fold(name)]).append(cells)

    def matches(field: Field) -> list[tuple[str, ...]]:
        blank = [("",) * len(sheet.lines)] if field.unused else []
        return exact[field.name] or loose[fold(field.name)] or blank

    picked = {field.name: matches(field) for field in fields}
    if absent := [name for name, options in picked.items() if not options]:
        raise BadRequest(f"The CSV's header lacks {some_fields(absent)}")
    if repeated := [name for name, options in picked.items() if len(options) > 1]:
        raise BadRequest(f"The CSV's header repeats {some_fields(repeated)}")
    return [options[0] for options in picked.values()]


def read_cells(
    sheet: Sheet, cells: Sequence[str], field: Field, marks: str, elsewhere: Sequence[str] = ()
) -> list[Any]:
    try:
        return read_column(cells, field, marks, elsewhere)
    except BadCell as bad:
        raise BadRequest(
            f"Line {sheet.lines[bad.row].number}, {field.name}: {bad.problem}"
        ) from None


def to_instances(sheet: Sheet, signature: Signature) -> list[Any]:
    fields, columns = _flat_fields(signature), pick_columns(sheet, signature)
    rest = sheet._replace(lines=list(sheet.elsewhere))
    elsewhere = pick_columns(rest, signature) if rest.lines else [()] * len(fields)
    each = list(zip(columns, fields, elsewhere, strict=True))
    numbers = chain.from_iterable(c + e for c, f, e in each if is_numeric(f) or f.dtype == "any")
    marks = decimal_marks(list(numbers), sheet.separator)
    values = [read_cells(sheet, cells, field, marks, others) for cells, field, others in each]
    if signature.layout == "tensors" and len(values) == 1:
        return values[0]
    rows = list(map(list, zip(*values, strict=True)))
    if signature.layout == "tensors" and 1 < len(signature.inputs) < len(fields):
        raise BadRequest("The model takes several vectors, so CSV cannot hold its instances")
    return rows


def write(outputs: Tensors) -> bytes:
    """A line for each row, with no header."""
    file = io.StringIO()
    columns = chain.from_iterable(map(_text_columns, outputs.values()))
    csv.writer(file, lineterminator="\n").writerows(zip(*columns, strict=True))
    return file.getvalue().encode()


def _text_columns(array: Array) -> Iterator[list[str]]:
    for column in array.reshape(len(array), -1).T:
        if column.dtype.kind in "biuf":
            numbers = json_text.write(np.ascontiguousarray(column)).decode()
            yield numbers[1:-1].replace('"', "").split(",")
        else:
            yield [inert(value) for value in column.tolist()]


def inert(value: Any) -> str:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return json_text.write(value).decode()
    if not value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return value
    with suppress(ValueError):
        float(value)
        return value
    return f"'{value}"
