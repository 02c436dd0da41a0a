"""Which replicas to start, and where, and which to give up."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

MAX_REPLICAS = 256


class Placed(NamedTuple):
    replica: int
    deployed_model: int
    worker: int
    ready: bool
    retired: bool


class Start(NamedTuple):
    deployed_model: int
    worker: int


class Retire(NamedTuple):
    """Unroute a replica. Its worker then drains and stops it."""

    replica: int


class Forget(NamedTuple):
    """Drop a replica whose worker is not there to stop it."""

    replica: int


def place(
    wanted: Mapping[int, int], replicas: Iterable[Placed], cores: Mapping[int, int]
) -> Iterator[Start | Retire | Forget]:
    """`wanted` is a count for each deployed model; `cores` has the workers that are alive."""
    running: defaultdict[int, list[Placed]] = defaultdict(list)
    for placed in replicas:
        # With no worker alive, silence is likelier a sleeping laptop than a lost fleet.
        if placed.worker not in cores and (cores or placed.retired):
            yield Forget(placed.replica)
        elif not placed.retired:
            running[placed.deployed_model].append(placed)

    load = Counter(placed.worker for group in running.values() for placed in group)
    for deployed_model, count in wanted.items():
        group = sorted(running[deployed_model], key=lambda p: (not p.ready, p.replica))
        yield from (Retire(placed.replica) for placed in group[count:])
        siblings = Counter(placed.worker for placed in group)
        for _ in range(count - len(group) if cores else 0):
            *_, worker = min((siblings[w], load[w] / cores[w], w) for w in cores)
            siblings[worker] += 1
            load[worker] += 1
            yield Start(deployed_model, worker)
