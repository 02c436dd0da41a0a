"""The revision: one counter that orders all changes, and that other processes follow."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from django.db import connection, transaction
from django.db.models import Expression, F
from django.db.models.functions import Now

from endpoints import bells
from endpoints.models import Gateway, Revision

WAIT_POLL_S = 0.01
"""How often a call that is waiting looks again."""

HEARTBEAT_S = 1.0
SILENCE = timedelta(seconds=5)
"""A gateway, worker or lease holder that is silent this long is taken for dead."""


@contextmanager
def change() -> Iterator[int]:
    """A transaction that raises the revision.

    Raising it first locks its row, so changes run one at a time on any database: what is read
    inside still holds at commit, and revisions commit in order.
    """
    with transaction.atomic():
        Revision.objects.update(number=F("number") + 1)
        transaction.on_commit(bells.ring_all)
        yield current()


@contextmanager
def snapshot() -> Iterator[None]:
    """A transaction whose reads all see one revision, and which holds up no change."""
    with connection.cursor() as cursor:
        # Not `atomic`, which on SQLite takes the write lock.
        isolation = "" if connection.vendor == "sqlite" else "ISOLATION LEVEL REPEATABLE READ"
        cursor.execute(f"BEGIN {isolation}")
        try:
            yield
        finally:
            cursor.execute("ROLLBACK")


def current() -> int:
    # Idle processes do little but this, and the ORM would cost ten times as much.
    with connection.cursor() as cursor:
        cursor.execute("SELECT number FROM endpoints_revision")
        return int(cursor.fetchone()[0])


def alive_since() -> Expression:
    """By the database's clock, which is the only one that all hosts share."""
    return Now() - SILENCE


def is_served(revision: int) -> bool:
    """Whether every live gateway has this revision's routes and keys."""
    return not Gateway.objects.filter(seen_time__gt=alive_since(), revision__lt=revision).exists()


def wait_until_served(revision: int) -> None:
    deadline = time.monotonic() + 2 * SILENCE.total_seconds()
    while not is_served(revision) and time.monotonic() < deadline:
        time.sleep(WAIT_POLL_S)


@contextmanager
def routing_change() -> Iterator[int]:
    """A change that returns only when the next prediction will obey it."""
    with change() as revision:
        yield revision
    wait_until_served(revision)
