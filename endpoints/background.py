"""The threads in which a process does what nobody asks it for."""

import logging
import threading
import time

from django.db import Error as DatabaseError
from django.db import connection

from endpoints import bells

logger = logging.getLogger(__name__)

POLL_S = 0.5
RETRY_S = 1.0
COMPLAINT_S = 30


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


class Routine(threading.Thread):
    """Calls `tick` every `period_s`, or sooner when its bell is set.

    A tick that fails changes nothing and is tried again.
    """

    period_s = POLL_S

    def __init__(self) -> None:
        super().__init__(name=type(self).__name__, daemon=True)
        self.bell = threading.Event()
        self.finished = False

    def tick(self) -> None:
        raise NotImplementedError

    def lost_database(self) -> None:
        """Called after each tick that could not use it."""

    def run(self) -> None:
        complaint_due = Every(COMPLAINT_S)
        while not self.finished:
            self.bell.clear()
            try:
                self.tick()
            except DatabaseError as error:
                if complaint_due():
                    logger.warning("%s cannot use the database: %s", self.name, error)
                connection.close()
                self.lost_database()
                time.sleep(RETRY_S)
            except Exception:
                logger.exception("%s failed, and will try again", self.name)
                time.sleep(RETRY_S)
            else:
                self.bell.wait(0 if self.finished else self.period_s)
        connection.close()

    def finish(self) -> None:
        self.finished = True
        self.bell.set()
        self.join(RETRY_S * 5)


class Follower(Routine):
    """A routine whose bell is also set by every change to the database."""

    def run(self) -> None:
        bells.hang(self.bell)
        super().run()
