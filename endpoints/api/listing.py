"""Filters, orders and pages, as Vertex's list methods have them."""

import base64
import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import F, Q, QuerySet, TextField, Value
from django.db.models.fields.json import KeyTextTransform
from django.db.models.functions import Cast, Coalesce
from django.db.models.lookups import Exact

from endpoints.api.messages import snake_case
from endpoints.errors import invalid

DEFAULT_PAGE_SIZE = 100
MAX_PAGE_SIZE = 1000
MAX_FILTER_TERMS = 32

_TERM = re.compile(
    r"""\s* (?P<field>\w+) (?:\.(?P<key>[\w-]+|"[\w-]+"))? \s* (?P<operator>!=|=|:) \s*
        (?P<value>"(?:[^"\\]|\\.)*"|[^\s"]+) (?:\s+AND\b|\s|$)""",
    re.VERBOSE,
)


@dataclass(frozen=True)
class Listing:
    """How one kind of resource is listed. The mappings go from Vertex's fields to the ORM's."""

    key: str
    show: Callable[[list[Any]], list[dict[str, Any]]]
    """It is given a page's rows together."""
    filters: Mapping[str, str] = field(default_factory=dict)
    orders: Mapping[str, str] = field(default_factory=dict)
    default_order: str = "pk"
    max_page_size: int = MAX_PAGE_SIZE

    def page(self, rows: QuerySet[Any], query: Mapping[str, Any]) -> dict[str, Any]:
        query = {snake_case(name): value for name, value in query.items()}
        order = [*self._order(query.get("order_by", "")), self.default_order]
        size = min(_page_size(query.get("page_size", "")), self.max_page_size)
        marks = {f"mark_{index}": F(path.lstrip("-")) for index, path in enumerate(order)}
        rows = rows.filter(*self._conditions(query.get("filter", ""))).annotate(**marks)
        if token := query.get("page_token"):
            rows = _after(rows, order, token)
        found = list(rows.order_by(*order)[: size + 1])
        page: dict[str, Any] = {self.key: self.show(found[:size])}
        if len(found) > size:
            last = json.dumps([getattr(found[size - 1], mark) for mark in marks], default=str)
            page["nextPageToken"] = base64.urlsafe_b64encode(last.encode()).decode()
        return page

    def _order(self, text: str) -> Iterator[str]:
        for term in filter(None, map(str.strip, text.split(",")[: len(self.orders) + 1])):
            name, _, direction = term.partition(" ")
            path, direction = self.orders.get(snake_case(name)), direction.strip().lower()
            if path is None or direction not in ("", "asc", "desc"):
                raise invalid(
                    f"orderBy: {term[:80]!r} is not one of this list's orders, {[*self.orders]}."
                )
            yield f"-{path}" if direction == "desc" else path

    def _conditions(self, text: str) -> Iterator[Q]:
        if "\0" in text:
            raise invalid("filter: it cannot hold a null character.")
        for _ in range(MAX_FILTER_TERMS + 1):
            if not text.strip():
                return
            if not (term := _TERM.match(text)):
                raise invalid(
                    f'filter: expected field="value" terms joined by AND at {text[:80]!r}.'
                )
            yield self._condition(*(_unquote(part) for part in term.groups("")))
            text = text[term.end() :]
        raise invalid(f"filter: there may be at most {MAX_FILTER_TERMS} terms.")

    def _condition(self, name: str, key: str, operator: str, value: str) -> Q:
        name = snake_case(name)
        if (path := self.filters.get(name)) is None:
            raise invalid(f"filter: {name[:80]} is not one of: {', '.join(self.filters)}.")
        if name != "labels":
            if key or operator == ":":
                raise invalid(f"filter: compare {name} with = or !=.")
            value = value.removeprefix("JOB_STATE_") if name == "state" else value
            if name in ("model", "endpoint"):
                value = value.rpartition("/")[2]
            if name == "done" and value.lower() not in ("true", "false"):
                raise invalid("filter: done is true or false.")
            condition = Q(**{path: value.lower() == "true" if name == "done" else value})
        elif operator == ":" and (not key or value == "*"):
            condition = Q(**{f"{path}__has_key": key or value})
        elif not key:
            raise invalid("filter: name a label, as in labels.KEY=VALUE.")
        else:
            text = Cast(KeyTextTransform(key, path), TextField())
            condition = Q(
                Exact(Coalesce(text, Value("=", TextField())), value)
            )  # No label has "=".
        return ~condition if operator == "!=" else condition


def each(show: Callable[[Any], dict[str, Any]]) -> Callable[[list[Any]], list[dict[str, Any]]]:
    return lambda rows: list(map(show, rows))


def _unquote(text: str) -> str:
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if text.startswith('"') else text


def _page_size(text: str) -> int:
    if not re.fullmatch(r"[0-9]{0,10}", text):
        raise invalid("pageSize must be a whole number.")
    return int(text or 0) or DEFAULT_PAGE_SIZE


def _after(rows: QuerySet[Any], order: list[str], token: str) -> QuerySet[Any]:
    """The rows past the last one shown. Unlike an offset, it skips none when others are deleted."""
    try:
        later, ties = Q(), Q()
        for path, value in zip(order, json.loads(base64.urlsafe_b64decode(token)), strict=True):
            if type(value) not in (int, str) or b"\0" in str(value).encode():
                raise ValueError  # The database's driver would refuse it only later.
            name = path.lstrip("-")
            later |= ties & Q(**{f"{name}__{'gt' if path == name else 'lt'}": value})
            ties &= Q(**{name: value})
        return rows.filter(later)
    except (OverflowError, TypeError, ValueError, ValidationError):
        raise invalid("pageToken does not come from this list.") from None
