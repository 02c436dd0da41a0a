"""The errors that a worker and its children raise, and how they are worded."""

from collections.abc import Sequence


class Unservable(Exception):
    """A model that cannot be served. The message's first line is one sentence for its owner."""


class BadRequest(Exception):
    """The caller's mistake. The message says where it is."""

    status = 400


class NoSuchRoute(BadRequest):
    status = 404


class Unsupported(BadRequest):
    status = 501


class Interrupted(Exception):
    """An import or a shard was cancelled, or its worker is stopping and leaves it for another."""


def summarise(error: BaseException) -> str:
    """An exception as one line, without the advice and C++ stacks that libraries append."""
    first_line = next(iter(str(error).strip().splitlines()), "")
    return f"{type(error).__name__}: {first_line[:400]}".rstrip(": ")


def some_fields(names: Sequence[str]) -> str:
    """As in "fields 'a', 'b'", and short however many there are."""
    shown = ", ".join(repr(name[:80]) for name in names[:5])
    more = f" and {len(names) - 5} more" if len(names) > 5 else ""
    return f"{'fields' if len(names) > 1 else 'field'} {shown}{more}"
