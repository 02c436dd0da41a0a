"""The two forms of a line in a process's log."""

import json
import logging
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

request_id = ContextVar("request_id", default="")


def _fields(record: logging.LogRecord) -> dict[str, Any]:
    own = {"request_id": found} if (found := request_id.get()) else {}
    return own | getattr(record, "fields", {})


class Plain(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        fields = "".join(f" {name}={value}" for name, value in _fields(record).items())
        message = record.message if record.message.isprintable() else ascii(record.message)
        return f"{self.formatTime(record)} {record.levelname} {record.name}: {message}{fields}"


class Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line | _fields(record))
