"""Changing a resource that the caller has read before."""

from collections.abc import Mapping
from typing import Any

from endpoints.errors import ApiError, Code
from endpoints.models.base import Timestamped


def check_etag(row: Timestamped, etag: str) -> None:
    """No etag means overwrite."""
    if etag and etag != row.etag:
        raise ApiError(
            Code.ABORTED, "It has changed since it was read: load it again, and then retry."
        )


def assign(row: Timestamped, values: Mapping[str, Any]) -> None:
    for field, value in values.items():
        setattr(row, field, value)
    row.save()
