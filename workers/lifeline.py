"""Ties a process's life to its parent's, even if the parent is killed with no chance to act."""

import os
import signal
import threading
from contextlib import suppress


def die_when_closed(descriptor: int) -> None:
    """Kill this process and its group, which it must lead, once the other end is closed."""

    def watch() -> None:
        with suppress(OSError):
            while os.read(descriptor, 1):
                pass
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, name="lifeline", daemon=True).start()
