"""A column of CSV cells to JSON values. A spelling that could mean two things is refused."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any

from workers.signature import Dtype, Field

MISSING = {"", "#n/a", "<na>", "n/a", "na", "nan", "nat", "none", "null"}
_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}

_SPACES = re.compile(r"(?<=\d)[ '\u00a0\u202f\u2019](?=\d{3}(?!\d))")
_MARKED = {
    ".": re.compile(r"[-+]?(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?([eE][-+]?\d{1,9})?"),
    ",": re.compile(r"[-+]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?([eE][-+]?\d{1,9})?"),
}
"""Numbers as they are written with each decimal mark."""

_NINES = str.maketrans("012345678", "9" * 9)

_DAYS = (
    *("%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y"),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"),
)


class BadCell(Exception):
    def __init__(self, row: int, problem: str) -> None:
        self.row = row
        self.problem = problem


def is_numeric(field: Field) -> bool:
    return field.dtype.startswith("float") or "int" in field.dtype


def decimal_marks(cells: Sequence[str], separator: str) -> str:
    """The marks that all of a file's numbers could be written with."""
    if "," not in "".join(cells):
        return "."
    numbers = [n for n in map(_bare, set(cells)) if any(p.fullmatch(n) for p in _MARKED.values())]
    marks = "".join(mark for mark, form in _MARKED.items() if all(map(form.fullmatch, numbers)))
    return marks or ("." if separator == "," else ",")


def telling(cells: Sequence[str], dated: bool) -> list[str]:
    """A few of a column's cells, which settle its type, marks and dates as all of them would."""
    # Numbers that differ only in their digits are alike, unless one has a leading zero.
    joined = re.sub(r"\0(\s*[-+]?)0", "\0\\1o", "\0".join(["", *cells]))
    shapes = joined.translate(_NINES).split("\0")[1:]
    unlike = dict(zip(shapes, cells, strict=True)).values() if len(shapes) == len(cells) else cells
    found: dict[object, str] = {_kind_of(cell): cell for cell in unlike}
    if dated:
        for cell in {cell.strip()[:11]: cell.strip() for cell in cells}.values():
            if not re.match(r"\d{4}-", cell):
                found.setdefault((*_moments(cell, _DAYS),), cell)
    return list(found.values())


def _kind_of(cell: str) -> object:
    if len(cell) > 20 and re.search(r"[^\W\d_eE].*\S.{19}", cell):
        return "prose"
    fits = [mark for mark, form in _MARKED.items() if form.fullmatch(_bare(cell))]
    return "," in cell, cell.strip().lower() in MISSING, guess_dtype([cell], "."), *fits


def read_column(
    cells: Sequence[str], field: Field, marks: str, elsewhere: Sequence[str] = ()
) -> list[Any]:
    if field.dtype.startswith("float") and marks == ".":
        with suppress(ValueError):
            return list(map(float, [cell or "nan" for cell in cells] if "" in cells else cells))
    read = _reader([*elsewhere, *cells], field, marks)
    known: dict[str, Any] = {}
    for row, cell in enumerate(cells):
        if cell not in known:
            try:
                known[cell] = read(cell)
            except ValueError as problem:
                raise BadCell(row, f"{cell[:60]!r} {problem}") from None
    return [known[cell] for cell in cells]


def guess_dtype(cells: Sequence[str], marks: str) -> str:
    """For a column whose type the model does not show. Leading zeros make it text."""
    given = {cell.strip() for cell in cells if cell.strip().lower() not in MISSING}
    complete = all(cell.strip().lower() not in MISSING for cell in cells)
    if given and {cell.lower() for cell in given} <= {"true", "false"}:
        return "bool" if complete else "any"
    if any(re.match(r"0\d", cell) for cell in given):
        return "string"
    if complete and all(re.fullmatch(r"-?\d{1,18}", cell) for cell in given):
        return "int64"
    with suppress(ValueError):
        for cell in given:
            _number(cell, marks)
        return "float64"
    return "string"


def dates_in(texts: Sequence[str | None]) -> tuple[Dtype, list[str | None]] | None:
    """If every text is a date: their dtype, and each in ISO form."""
    with suppress(BadCell, ValueError):
        dates = read_column([text or "" for text in texts], Field("", "datetime"), ".")
        if zones := {datetime.fromisoformat(date).tzinfo for date in dates if date}:
            return "datetime" if None in zones else "datetime_utc", dates
    return None


def _reader(cells: Sequence[str], field: Field, marks: str) -> Callable[[str], Any]:
    if field.dtype in ("bytes", "string"):
        return _text_reader(field.categories)
    if field.dtype == "any" and not field.unused and (guess := guess_dtype(cells, marks)) != "any":
        return _reader(cells, Field("", guess), marks)
    dates = _date_reader(cells) if field.dtype.startswith("datetime") else None
    missing = math.nan if field.dtype.startswith("float") else None  # As the quick way has it.

    def read(cell: str) -> Any:
        cell = cell.strip()
        if field.unused or cell.lower() in MISSING:
            return missing
        if dates:
            return dates(cell)
        if cell.lower() in _BOOLEANS:
            return _BOOLEANS[cell.lower()]
        number = _number(cell, marks)
        whole = "int" in field.dtype and number.is_finite() and number.adjusted() < 20
        return int(number) if whole and number == int(number) else float(number)

    return read


def _text_reader(categories: Sequence[Any] | None) -> Callable[[str], str | None]:
    """Only the model's categories can show that "NA" is not Namibia, or that a space is padding."""
    known = set(categories or ())

    def read(cell: str) -> str | None:
        if categories is None:
            return cell or None
        if cell in known or (cell := cell.strip()) in known:
            return cell
        if cell.lower() in MISSING:
            return None
        # The library would take it for a category that it has never seen.
        if (meant := _lookalikes(tuple(categories)).get(_plainly(cell))) is not None:
            raise ValueError(f"is not a category, but is much like {meant!a}: spell it as that")
        return cell

    return read


def _plainly(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip(" .")


@lru_cache(maxsize=256)
def _lookalikes(categories: tuple[Any, ...]) -> dict[str, str]:
    return {_plainly(category): category for category in categories if isinstance(category, str)}


def _bare(cell: str) -> str:
    return _SPACES.sub("", cell.strip()).replace("\u2212", "-")


def _number(cell: str, marks: str) -> Decimal:
    bare = _bare(cell)
    if bare.lower().lstrip("+-") in ("inf", "infinity"):
        return Decimal(bare)
    readings = {
        Decimal(bare.replace("," if mark == "." else ".", "").replace(",", "."))
        for mark in marks
        if _MARKED[mark].fullmatch(bare) and re.match(r"[-+]?[.,]?\d", bare) and len(bare) < 400
    }
    if len(readings) > 1:
        one, other = sorted(readings)
        raise ValueError(f"could be {one} or {other}: write it with a point and no grouping")
    if not readings:
        raise ValueError("is not a number")
    return readings.pop()


def _date_reader(cells: Sequence[str]) -> Callable[[str], str]:
    """A column has one order of day and month, which any of its cells may give away."""
    forms, readings = list(_DAYS), {}
    for cell in dict.fromkeys(map(str.strip, cells)):
        if cell.lower() not in MISSING and not re.match(r"\d{4}-", cell):
            readings[cell] = found = _moments(cell, forms)
            forms = list(found) or forms

    def read(cell: str) -> str:
        moments = {moment for day, moment in readings.get(cell, {}).items() if day in forms}
        if len(moments) > 1:
            raise ValueError("could have its day or its month first: write it as YYYY-MM-DD")
        if cell in readings and not moments:
            raise ValueError("is not a date, or is not written like those above it")
        return moments.pop().isoformat() if moments else cell

    return read


def _moments(cell: str, days: Sequence[str]) -> dict[str, datetime]:
    if len(cell) > 60 or not re.search(r"(?<!\d)\d{4}(?!\d)", cell):  # strptime is slow to refuse.
        return {}
    time = ("", " %H:%M", " %H:%M:%S")[min(cell.count(":"), 2)]
    if time and cell.lower().endswith("m"):
        time = time.replace("%H", "%I") + " %p"
    elif re.search(r":\d+\.\d+$", cell):
        time += ".%f"
    found = {}
    for day in days:
        with suppress(ValueError):
            found[day] = datetime.strptime(cell, day + time)
    return found
