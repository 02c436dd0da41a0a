"""Reading a file of examples: instances, and perhaps what the model should answer."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import convert
from msgspec.structs import replace

from workers.dialects import json_text, tables
from workers.dialects.cells import decimal_marks, guess_dtype
from workers.dialects.sheets import Line, Sheet, fold
from workers.errors import BadRequest
from workers.replica.declaring import declare
from workers.replica.gate import Examples
from workers.runtimes.tracing import dtype_of
from workers.signature import Declaration, DeclaredField, Field, Signature

MAX_EXAMPLES_BYTES = 64 << 20
MAX_EXAMPLES = 10_000
"""Later rows are left out."""

_EXPECTED = re.compile(r"(expected|predictions?)([\s._-].*)?", re.IGNORECASE)
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_JSON_OPENING = re.compile(rb"(\xef\xbb\xbf)?\s*[\[{]")


class Read(NamedTuple):
    signature: Signature
    """With what the owner declared, and the names and types that the examples suggest."""
    examples: Examples


def read_examples(path: Path, signature: Signature, declaration: Declaration) -> Read:
    """From CSV, JSON Lines or a whole request. Raises BadRequest if it is none of them."""
    if path.stat().st_size > MAX_EXAMPLES_BYTES:
        raise BadRequest(f"The file is larger than {MAX_EXAMPLES_BYTES >> 20} MB")
    content = path.read_bytes()
    is_json = path.suffix.lower() in _JSON_SUFFIXES or _JSON_OPENING.match(content)
    read = _read_json if is_json else _read_csv
    return read(content, declare(signature, declaration), declaration)


def _read_csv(content: bytes, signature: Signature, declaration: Declaration) -> Read:
    sheet = tables.open_sheet(content, signature)
    sheet = sheet._replace(lines=sheet.lines[:MAX_EXAMPLES])
    if sheet.header is None:
        signature = _with_width(signature, len(sheet.lines[0].cells))
        return Read(signature, Examples(tables.to_instances(sheet, signature)))

    columns = tables.named_columns(sheet)
    marks = decimal_marks([cell for _, cells in columns for cell in cells], sheet.separator)
    inputs = [(name, cells) for name, cells in columns if not _is_expected(name, signature)]
    answers = [cells for name, cells in columns if _is_expected(name, signature)]

    guessed: list[Any] = [(name, guess_dtype(cells, marks)) for name, cells in inputs]
    signature = _with_hints(signature, [DeclaredField(*each) for each in guessed], declaration)
    sheet = _keeping(sheet, inputs)
    if signature.layout == "body":
        instances = _to_objects(sheet, signature, [Field(*each) for each in guessed])
    else:
        instances = tables.to_instances(sheet, signature)

    answer = _answer_field(signature, len(answers))
    expected = [tables.read_cells(sheet, cells, answer, marks) for cells in answers]
    return Read(signature, Examples(instances, _by_row(expected)))


def _keeping(sheet: Sheet, columns: Sequence[tuple[str, Sequence[Any]]]) -> Sheet:
    """The same lines, with only these columns."""
    rows = zip(sheet.lines, zip(*(cells for _, cells in columns), strict=True), strict=True)
    lines = [Line(line.number, list(cells)) for line, cells in rows]
    return Sheet([name for name, _ in columns], lines, sheet.separator)


def _to_objects(sheet: Sheet, signature: Signature, fields: list[Field]) -> list[Any]:
    """For a predictor, which has no columns of its own."""
    rows = tables.to_instances(sheet, replace(signature, layout="columns", inputs=tuple(fields)))
    return [{field.name: cell for field, cell in zip(fields, row, strict=True)} for row in rows]


def _answer_field(signature: Signature, columns: int) -> Field:
    """How to read the expected values. A label such as "01" must stay text."""
    if columns == 1 and signature.classes and isinstance(signature.classes[0], str):
        return Field("expected", "string", categories=signature.classes)
    return Field("expected", "any")


def _read_json(content: bytes, signature: Signature, declaration: Declaration) -> Read:
    request = _as_request(content)
    instances, expected = request["instances"][:MAX_EXAMPLES], request.get("predictions")
    if not instances:
        raise BadRequest("The file has no instances")
    if _are_objects(instances):
        expected = expected or _pop_expected(instances, signature)
        instances = _unwrapped(instances, signature)

    if signature.layout == "columns" and _are_objects(instances):
        hints = _hints(instances, convert(request.get("columns", []), list[DeclaredField]))
        signature = _with_hints(signature, hints, declaration)
        # A table may hold more than the model takes, such as its target.
        taken = {fold(field.name) for field in signature.inputs}
        instances = [{k: v for k, v in one.items() if fold(k) in taken} for one in instances]
    elif isinstance(instances[0], list):
        signature = _with_width(signature, len(instances[0]))
    return Read(signature, Examples(instances, expected and expected[:MAX_EXAMPLES]))


def _as_request(content: bytes) -> dict[str, Any]:
    """The file is one already, or else has an instance on each line."""
    with suppress(BadRequest):
        whole = json_text.parse(content)
        if isinstance(whole, dict) and isinstance(whole.get("instances"), list):
            return whole
    lines = enumerate(content.splitlines(), 1)
    return {"instances": [_parse_line(number, line) for number, line in lines if line.strip()]}


def _parse_line(number: int, line: bytes) -> Any:
    try:
        return json_text.parse(line)
    except BadRequest:
        raise BadRequest(f"Line {number} is not valid JSON") from None


def _are_objects(instances: list[Any]) -> bool:
    return all(isinstance(instance, dict) for instance in instances)


def _pop_expected(instances: list[Any], signature: Signature) -> list[Any] | None:
    keys = [key for key in instances[0] if _is_expected(key, signature)]
    return _by_row([[one.pop(key, None) for one in instances] for key in keys])


def _unwrapped(instances: list[Any], signature: Signature) -> list[Any]:
    """An object may only be a wrapper: under "instance", or under any key for a model of text."""
    dtypes = [field.dtype for field in signature.inputs]
    takes_text = signature.layout == "tensors" and dtypes in (["string"], ["bytes"])
    if all(len(one) == 1 and (takes_text or "instance" in one) for one in instances):
        return [value for one in instances for value in one.values()]
    return instances


def _hints(instances: list[Any], typed: list[DeclaredField]) -> list[DeclaredField]:
    """One for each key. `typed` has those whose types a Parquet file gave."""
    known = {hint.name: hint for hint in typed}
    return [
        known.get(key) or _hint(key, [one.get(key) for one in instances]) for key in instances[0]
    ]


def _hint(name: str, values: list[Any]) -> DeclaredField:
    dtype: Any = dtype_of(value for value in values if value is not None)
    if None in values:  # As pandas would have held the column in training.
        dtype = {"int64": "float64", "bool": "any"}.get(dtype, dtype)
    return DeclaredField(name, dtype)


def _with_hints(
    signature: Signature, hints: Sequence[DeclaredField], declaration: Declaration
) -> Signature:
    """With the names and types that the file suggests, but for types that the owner declared."""
    declared = {fold(field.name) for field in declaration.inputs if field.dtype}
    kept = (replace(hint, dtype=None) if fold(hint.name) in declared else hint for hint in hints)
    return declare(signature, Declaration(tuple(kept)), hints_only=True)


def _with_width(signature: Signature, width: int) -> Signature:
    """For a model that does not know how many columns it takes."""
    if signature.layout != "columns" or signature.inputs:
        return signature
    return replace(signature, inputs=tuple(Field(f"x{at}", "any") for at in range(width)))


def _is_expected(name: str, signature: Signature) -> bool:
    """Whether a column holds answers. A model may have an input with such a name."""
    if not _EXPECTED.fullmatch(name):
        return False
    return fold(name) not in {fold(field.name) for field in signature.inputs}


def _by_row(columns: list[list[Any]]) -> list[Any] | None:
    """Several columns of expected values are one vector for each row."""
    if len(columns) > 1:
        return list(map(list, zip(*columns, strict=True)))
    return columns[0] if columns else None
