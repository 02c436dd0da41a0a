from collections import Counter
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from endpoints.policies.placement import (
    Forget,
    NoRoom,
    Placed,
    Retire,
    Room,
    Start,
    State,
    Want,
    place,
    to_evict,
)

ROOMY, FULL, DRAINED = Room(2, 1000), Room(2, 99), Room(2, 1000, is_open=False)
ONE, TWO, SLEEPER = Want(1, 100), Want(2, 100), Want(1, 100, sleeps=True)


def replica(pk, worker=1, state=State.READY, retired=False):
    return Placed(pk, 7, worker, state, retired)


CASES = {
    "spread": (TWO, [], {1: ROOMY, 2: ROOMY}, [Start(7, 1), Start(7, 2)]),
    "by cores": (ONE, [], {1: Room(2, 1000, awake=2), 2: Room(8, 1000, awake=4)}, [Start(7, 2)]),
    "by memory": (TWO, [], {1: FULL, 2: ROOMY}, [Start(7, 2), Start(7, 2)]),
    "surplus": (ONE, [replica(1, state=State.STARTING), replica(2)], {1: ROOMY}, [Retire(1)]),
    "retired": (ONE, [replica(1, retired=True)], {1: ROOMY}, [Start(7, 1)]),
    "silent": (ONE, [replica(1, 9)], {1: ROOMY}, [Start(7, 1)]),
    "silent, replaced": (ONE, [replica(1, 9), replica(2)], {1: ROOMY}, [Forget(1)]),
    "all silent": (TWO, [replica(1, 9)], {}, []),
    "retired and silent": (Want(0, 1), [replica(1, 9, retired=True)], {}, [Forget(1)]),
    "draining": (ONE, [replica(1), replica(2, 2, State.STARTING)], {1: DRAINED, 2: ROOMY}, []),
    "drained": (ONE, [replica(1), replica(2, 2)], {1: DRAINED, 2: ROOMY}, [Retire(1)]),
    "asleep": (SLEEPER, [replica(1, 1, State.ASLEEP)], {1: DRAINED, 2: FULL}, [Start(7, 2, True)]),
    "cramped": (ONE, [replica(1, 1, State.CRAMPED)], {1: ROOMY, 2: ROOMY}, [Start(7, 2)]),
    "crowded": (TWO, [replica(1), replica(2)], {1: ROOMY, 2: ROOMY}, [Start(7, 2)]),
    "evened": (TWO, [replica(1), replica(2), replica(3, 2)], {1: ROOMY, 2: ROOMY}, [Retire(2)]),
}


@pytest.mark.parametrize(("want", "replicas", "workers", "actions"), CASES.values(), ids=CASES)
def test_placement(want, replicas, workers, actions):
    assert list(place({7: want}, replicas, workers)) == actions


def test_a_replica_with_no_room_is_told_why():
    start, no_room = place({7: TWO}, [], {1: Room(2, 150)})
    assert start == Start(7, 1)
    assert "needs 100 MB, and no worker has more than 50 MB free" in no_room.reason


small = st.integers(0, 4)


@given(
    st.lists(small, min_size=5, max_size=5),
    st.lists(
        st.tuples(small, small, st.sampled_from([State.READY, State.STARTING]), st.booleans())
    ),
    st.dictionaries(small, st.builds(Room, st.integers(1, 8), st.just(10**6), st.booleans())),
)
def test_placement_settles_evenly_and_never_gives_up_a_replica_that_is_needed(
    counts, rows, workers
):
    workers[5] = ROOMY
    wanted = {model: Want(replicas, 1) for model, replicas in enumerate(counts)}
    replicas, numbers = {pk: Placed(pk, *row) for pk, row in enumerate(rows)}, count(1000)

    def up():
        live = (r for r in replicas.values() if r.state == State.READY and not r.retired)
        return Counter(r.deployed_model for r in live)

    for _ in range(12):
        before = up()
        for action in (actions := list(place(wanted, replicas.values(), workers))):
            assert not isinstance(action, NoRoom)
            if isinstance(action, Start):
                pk = next(numbers)
                replicas[pk] = Placed(pk, *action[:2], State.STARTING, retired=False)
            else:
                del replicas[action.replica]
        assert all(up()[model] >= min(before[model], n) for model, n in enumerate(counts))
        replicas = {pk: r._replace(state=State.READY) for pk, r in replicas.items()}
    assert not actions
    assert up() == Counter(dict(enumerate(counts)))
    placed = Counter(r[1:3] for r in replicas.values() if not r.retired)
    for model, replicas_wanted in enumerate(counts):
        spread = [placed[model, worker] for worker, room in workers.items() if room.is_open]
        assert (sum(spread), max(spread) - min(spread) <= 1) == (replicas_wanted, True)


def test_eviction_takes_the_longest_idle_and_only_if_that_is_enough():
    idle = [(30.0, 100, 1), (10.0, 100, 2), (20.0, 100, 3)]
    assert [to_evict(lacking, idle) for lacking in (1, 150, 301)] == [[2], [2, 3], []]
