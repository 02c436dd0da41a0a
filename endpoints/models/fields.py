"""Kinds of column that Django lacks."""

import json
from typing import Any

from django.db import models


class OrderedJSONField(models.Field):
    """JSON whose keys keep their order. PostgreSQL's `jsonb` sorts them, so it is kept as text."""

    def get_internal_type(self) -> str:
        return "TextField"

    def get_prep_value(self, value: Any) -> str:
        return json.dumps(value)

    def from_db_value(self, value: str | None, *_: Any) -> Any:
        return None if value is None else json.loads(value)
