"""The thread in which a process follows the database."""

import logging
import threading
import time

from django.db import Error as DatabaseError
from django.db import connection

from endpoints.bells import Bell

logger = logging.getLogger(__name__)

POLL_S = 0.25
RETRY_S = 1.0


class Every:
    """True at most once in each period."""

    def __init__(self, period_s: float) -> None:
        self._period_s = period_s
        self._due = 0.0

    def __call__(self) -> bool:
        if (now := time.monotonic()) < self._due:
            return False
        self._due = now + self._period_s
        return True


class Follower(threading.Thread):
    """Calls `tick` when its bell rings, or else every POLL_S.

    A tick that fails changes nothing and is tried again.
    """

    def __init__(self) -> None:
        super().__init__(name=type(self).__name__, daemon=True)
        self.bell = Bell()
        self.finished = False

    def tick(self) -> None:
        raise NotImplementedError

    def run(self) -> None:
        while not self.finished:
            pause_s = POLL_S
            try:
                self.tick()
            except DatabaseError as error:
                logger.warning("%s cannot use the database: %s", self.name, error)
                connection.close()
                pause_s = RETRY_S
            except Exception:
                logger.exception("%s failed, and will try again", self.name)
                pause_s = RETRY_S
            self.bell.wait(pause_s)
        connection.close()

    def finish(self) -> None:
        self.finished = True
        self.bell.ring()
        self.join(RETRY_S * 5)
