"""Kinds of column that hold the same on SQLite and on PostgreSQL."""

import json
from typing import Any

from django.db import models


class ExactJSONField(models.Field):
    """JSON that is read back as it was written. Only labels, which queries look into, are not.

    It is kept as text, since PostgreSQL's `jsonb` sorts keys, respells numbers and refuses NUL.
    """

    empty_strings_allowed = False

    def get_internal_type(self) -> str:
        return "TextField"

    def get_prep_value(self, value: Any) -> str | None:
        return None if value is None else json.dumps(value)

    def from_db_value(self, value: str | None, *_: Any) -> Any:
        return None if value is None else json.loads(value)


class MessageField(models.TextField):
    """Words that may quote a model or a file, and so hold what a database would refuse."""

    def get_prep_value(self, value: Any) -> str:
        return str(value).replace("\0", "").encode(errors="backslashreplace").decode()
