"""Reading a file of examples: instances, and perhaps what the model should answer."""

import re
from collections.abc import Sequence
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


class Read(NamedTuple):
    signature: Signature
    """With the names and types that the examples suggest."""
    examples: Examples


def read_examples(path: Path, signature: Signature, declaration: Declaration) -> Read:
    if path.stat().st_size > MAX_EXAMPLES_BYTES:
        raise BadRequest(f"The file is larger than {MAX_EXAMPLES_BYTES >> 20} MB")
    content = path.read_bytes()
    is_json = path.suffix.lower() in (".json", ".jsonl", ".ndjson") or re.match(
        rb"(\xef\xbb\xbf)?\s*[\[{]", content
    )
    return (_read_json if is_json else _read_csv)(content, signature, declaration)


def convert_parquet(path: Path) -> None:
    """To one JSON object, whose `columns` keep the types that JSON's values lose."""
    from pyarrow import parquet, types

    table = parquet.read_table(path).unify_dictionaries().combine_chunks()
    table = table.drop_columns([name for name in table.column_names if name.startswith("__index")])
    columns = []
    for name, column in zip(table.column_names, table.columns, strict=True):
        kind = column.type
        if types.is_dictionary(kind):
            columns.append({"name": name, "categories": column.chunk(0).dictionary.to_pylist()})
        elif types.is_float32(kind):
            columns.append({"name": name, "dtype": "float32"})
        elif types.is_timestamp(kind):
            columns.append({"name": name, "dtype": "datetime_utc" if kind.tz else "datetime"})
    rows = table.slice(0, MAX_EXAMPLES).to_pylist()
    path.write_bytes(json_text.write({"instances": rows, "columns": columns}))


def _is_expected(name: str, signature: Signature) -> bool:
    taken = {fold(field.name) for field in signature.inputs}
    return bool(_EXPECTED.fullmatch(name)) and fold(name) not in taken


def _with_hints(
    signature: Signature, hints: Sequence[DeclaredField], declaration: Declaration
) -> Signature:
    return declare(declare(signature, Declaration(tuple(hints)), hints_only=True), declaration)


def _with_width(signature: Signature, width: int) -> Signature:
    """For a model that does not know how many columns it takes."""
    if signature.layout != "columns" or signature.inputs:
        return signature
    return replace(signature, inputs=tuple(Field(f"x{at}", "any") for at in range(width)))


def _read_csv(content: bytes, signature: Signature, declaration: Declaration) -> Read:
    if declaration.inputs:
        signature = declare(signature, declaration)
    sheet = tables.open_sheet(content, signature)
    sheet = sheet._replace(lines=sheet.lines[:MAX_EXAMPLES])
    if sheet.header is None:
        signature = declare(_with_width(signature, len(sheet.lines[0].cells)), declaration)
        return Read(signature, Examples(tables.to_instances(sheet, signature)))

    columns = tables.named_columns(sheet)
    marks = decimal_marks([cell for _, cells in columns for cell in cells], sheet.separator)
    answers = [(name, cells) for name, cells in columns if _is_expected(name, signature)]
    inputs = [pair for pair in columns if pair not in answers]
    dtypes: list[Any] = [guess_dtype(cells, marks) for _, cells in inputs]
    hints = [DeclaredField(name, dtype) for (name, _), dtype in zip(inputs, dtypes, strict=True)]
    signature = _with_hints(signature, hints, declaration)
    rows = zip(sheet.lines, zip(*(cells for _, cells in inputs), strict=True), strict=True)
    lines = [Line(line.number, list(cells)) for line, cells in rows]
    sheet = Sheet([name for name, _ in inputs], lines, sheet.separator)
    if signature.layout == "body":
        fields = [Field(hint.name, dtype) for hint, dtype in zip(hints, dtypes, strict=True)]
        rows_of = tables.to_instances(
            sheet, replace(signature, layout="columns", inputs=tuple(fields))
        )
        instances = [dict(zip(sheet.header or (), row, strict=True)) for row in rows_of]
    else:
        instances = tables.to_instances(sheet, signature)

    labelled = len(answers) == 1 and isinstance((signature.classes or [0])[0], str)
    answer = (
        Field("expected", "string", categories=signature.classes)
        if labelled
        else Field("expected", "any")
    )
    expected = [tables.read_cells(sheet, cells, answer, marks) for _, cells in answers]
    return Read(signature, Examples(instances, _by_row(expected)))


def _by_row(columns: list[list[Any]]) -> list[Any] | None:
    """Several columns of expected values are one vector for each row."""
    if len(columns) > 1:
        return list(map(list, zip(*columns, strict=True)))
    return columns[0] if columns else None


def _read_json(content: bytes, signature: Signature, declaration: Declaration) -> Read:
    """JSON Lines, or a whole request, with "predictions" if they are expected."""
    try:
        whole = json_text.parse(content)
    except BadRequest:
        whole = None
    if not (isinstance(whole, dict) and isinstance(whole.get("instances"), list)):
        whole = {
            "instances": [
                _parse_line(*pair) for pair in enumerate(content.splitlines(), 1) if pair[1].strip()
            ]
        }
    instances, expected = whole["instances"][:MAX_EXAMPLES], whole.get("predictions")
    if not instances:
        raise BadRequest("The file has no instances")

    if all(isinstance(instance, dict) for instance in instances):
        keys = [key for key in instances[0] if _is_expected(key, signature)]
        expected = expected or _by_row([[one.pop(key, None) for one in instances] for key in keys])
        text = signature.layout == "tensors" and [f.dtype for f in signature.inputs] in (
            ["string"],
            ["bytes"],
        )
        if all(len(one) == 1 and (text or "instance" in one) for one in instances):
            instances = [value for one in instances for value in one.values()]
    hints = []
    if signature.layout == "columns" and all(isinstance(one, dict) for one in instances):
        typed = {hint.name: hint for hint in convert(whole.get("columns", []), list[DeclaredField])}
        hints = [
            typed.get(key) or _hint(key, [one.get(key) for one in instances])
            for key in instances[0]
        ]
    elif isinstance(instances[0], list) and not declaration.inputs:
        signature = _with_width(signature, len(instances[0]))
    if declaration.inputs:
        signature = declare(signature, declaration)
    signature = _with_hints(signature, hints, declaration)
    if hints:  # A table may hold more than the model takes, such as its target.
        taken = {fold(field.name) for field in signature.inputs}
        instances = [{k: v for k, v in one.items() if fold(k) in taken} for one in instances]
    return Read(signature, Examples(instances, expected and expected[:MAX_EXAMPLES]))


def _parse_line(number: int, line: bytes) -> Any:
    try:
        return json_text.parse(line)
    except BadRequest:
        raise BadRequest(f"Line {number} is not valid JSON") from None


def _hint(name: str, values: list[Any]) -> DeclaredField:
    dtype: Any = dtype_of(value for value in values if value is not None)
    gaps: Any = {"int64": "float64", "bool": "any"} if None in values else {}
    return DeclaredField(name, gaps.get(dtype, dtype))
