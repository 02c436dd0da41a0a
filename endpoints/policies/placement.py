"""Which replicas to start, and where, and which to give up."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple

MAX_REPLICAS = 256


class State(StrEnum):
    """Of a replica, as its worker reports it."""

    STARTING = "starting"
    READY = "ready"
    ASLEEP = "asleep"
    UNWELL = "unwell"
    CRAMPED = "waiting for room"


def is_up(state: str, sleeps: bool) -> bool:
    """Whether a replica counts as there for callers. One that is allowed to sleep may be asleep."""
    return state == State.READY or (sleeps and state == State.ASLEEP)


class Want(NamedTuple):
    """What a deployed model should have."""

    replicas: int
    memory_mb: int
    """For each replica."""
    sleeps: bool = False


class Placed(NamedTuple):
    """A replica as it is. The three numbers are primary keys."""

    replica: int
    deployed_model: int
    worker: int
    state: str
    retired: bool


@dataclass
class Room:
    """What a live worker has."""

    cores: int
    free_mb: int
    """It counts what the worker would gain by putting its idle replicas to sleep."""
    is_open: bool = True
    awake: int = 0
    replicas: int = 0


class Start(NamedTuple):
    deployed_model: int
    worker: int
    asleep: bool = False


class Retire(NamedTuple):
    """Unroute a replica. Its worker then drains and stops it."""

    replica: int


class Forget(NamedTuple):
    """Drop a replica whose worker is not there to stop it."""

    replica: int


class NoRoom(NamedTuple):
    deployed_model: int
    reason: str


Action = Start | Retire | Forget | NoRoom


def place(
    wanted: Mapping[int, Want], replicas: Iterable[Placed], workers: Mapping[int, Room]
) -> Iterator[Action]:
    """A replica that has to move stays until the one that takes its place is up."""
    rooms = {worker: replace(room) for worker, room in workers.items()}
    groups: defaultdict[int, list[Placed]] = defaultdict(list)
    for placed in replicas:
        if not placed.retired:
            groups[placed.deployed_model].append(placed)
        elif placed.worker not in rooms:
            yield Forget(placed.replica)
    for deployed_model, want in wanted.items():
        yield from _place_one(deployed_model, want, groups[deployed_model], rooms)


def _place_one(
    deployed_model: int, want: Want, group: list[Placed], rooms: Mapping[int, Room]
) -> Iterator[Action]:
    asleep = want.sleeps and all(placed.state == State.ASLEEP for placed in group)
    cramped = {placed.worker for placed in group if placed.state == State.CRAMPED}

    def serves(placed: Placed) -> bool:
        return is_up(placed.state, want.sleeps)

    def fitting() -> list[int]:
        """The workers that could take one more of its replicas."""
        with_room = (w for w, room in rooms.items() if asleep or room.free_mb >= want.memory_mb)
        return [w for w in with_room if rooms[w].is_open and w not in cramped]

    def may_stay(placed: Placed) -> bool:
        is_welcome = placed.worker in rooms and rooms[placed.worker].is_open
        return is_welcome and not (placed.state == State.CRAMPED and fitting())

    # Keep the best of those that it has.
    group = sorted(group, key=lambda p: (not serves(p), p.state == State.CRAMPED, p.replica))
    chosen = _spread(filter(may_stay, group))[: want.replicas]
    siblings = Counter(placed.worker for placed in chosen)
    # Once all are up, move one at a time from a worker that has two more of them than another.
    if 1 < want.replicas == sum(map(serves, chosen)):
        crowded = chosen[-1].worker
        if any(siblings[worker] < siblings[crowded] - 1 for worker in fitting()):
            siblings[chosen.pop().worker] -= 1

    def crowding(worker: int) -> tuple[float, ...]:
        room = rooms[worker]
        return siblings[worker], room.awake / room.cores, room.replicas, worker

    for _ in range(want.replicas - len(chosen)):
        if (worker := min(fitting(), key=crowding, default=None)) is None:
            if rooms:  # With none alive, silence is likelier a sleeping laptop than a lost fleet.
                yield NoRoom(deployed_model, _why_not(want, rooms))
            break
        siblings[worker] += 1
        rooms[worker].replicas += 1
        rooms[worker].awake += not asleep
        rooms[worker].free_mb -= 0 if asleep else want.memory_mb
        yield Start(deployed_model, worker, asleep)

    # The others go, but for as many as are standing in for chosen ones that are not up yet.
    spare = sorted((p for p in group if p not in chosen), key=lambda p: p.worker not in rooms)
    for placed in spare[want.replicas - sum(map(serves, chosen)) :]:
        yield (Retire if placed.worker in rooms else Forget)(placed.replica)


def _spread(group: Iterable[Placed]) -> list[Placed]:
    """Each worker's first, then each worker's second, and so on. Those that cannot run go last."""
    seen: Counter[int] = Counter()

    def turn(placed: Placed) -> tuple[bool, int]:
        seen[placed.worker] += 1
        return placed.state == State.CRAMPED, seen[placed.worker]

    return sorted(group, key=turn)


def _why_not(want: Want, rooms: Mapping[int, Room]) -> str:
    if not (free_mb := [room.free_mb for room in rooms.values() if room.is_open]):
        return "Every worker is drained or stopping: add one, or resume one."
    return (
        f"A replica needs {want.memory_mb:,} MB, and no worker has more than "
        f"{max(0, *free_mb):,} MB free: add a worker, or let other models scale to zero."
    )


def to_evict(lacking_mb: int, idle: Iterable[tuple[float, int, int]]) -> list[int]:
    """The replicas that have been idle longest, until there is room, or none if all would not do.

    Each of `idle` is the time when a replica fell idle, its memory, and its primary key.
    """
    evicted = []
    for _, memory_mb, replica in sorted(idle):
        if lacking_mb > 0:
            evicted.append(replica)
            lacking_mb -= memory_mb
    return evicted if lacking_mb <= 0 else []
