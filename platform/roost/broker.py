"""Celery's broker when there is no Redis: a folder of messages."""

import time
import uuid
from pathlib import Path
from typing import Any

from kombu.transport import filesystem
from kombu.utils.json import dumps


class Channel(filesystem.Channel):  # type: ignore[misc]
    # Fanout, which Roost does not use, keeps bindings in files that can be read half-written.
    supports_fanout = False

    def _put(self, queue: str, payload: Any, **_: Any) -> None:
        """Kombu's own writes in place, and a worker that reads half a message dies."""
        draft = Path(self.data_folder_out, f"{time.time_ns()}_{uuid.uuid4()}")
        draft.write_text(dumps(payload))
        draft.rename(draft.with_name(f"{draft.name}.{queue}.msg"))


class Transport(filesystem.Transport):  # type: ignore[misc]
    Channel = Channel
