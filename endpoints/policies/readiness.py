"""Whether the replicas that an operation waits for have come up."""

from collections.abc import Iterable
from datetime import timedelta
from typing import NamedTuple

from endpoints.errors import ApiError, Code, failed_precondition

START_TIMEOUT = timedelta(minutes=15)
ROOM_TIMEOUT = timedelta(seconds=8)
"""Time for a model that was just used to fall idle, and so give up its room."""


class Health(NamedTuple):
    ready: bool
    failure: str
    """Why it last ended, if it started for this operation."""


def replicas_are_up(
    wanted: int, replicas: Iterable[Health], waited: timedelta, shortfall: str = ""
) -> bool:
    """True when they are, False while they may yet be. Raises when they will not be."""
    ready = 0
    for replica in replicas:
        if replica.failure:
            raise failed_precondition(replica.failure)
        ready += replica.ready
    if ready < wanted and shortfall and waited > ROOM_TIMEOUT:
        raise ApiError(Code.RESOURCE_EXHAUSTED, shortfall)
    if ready < wanted and waited > START_TIMEOUT:
        minutes = START_TIMEOUT.seconds // 60
        message = f"Only {ready} of {wanted} replicas started in {minutes} minutes. Is a worker up?"
        raise ApiError(Code.DEADLINE_EXCEEDED, message)
    return ready >= wanted
