from collections import Counter
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from endpoints.errors import ApiError
from endpoints.policies import restarts, traffic
from endpoints.policies.placement import Forget, Placed, Retire, Start, place
from endpoints.policies.readiness import Health, replicas_are_up


def replica(pk, worker=1, ready=True, retired=False):
    return Placed(pk, 7, worker, ready, retired)


@pytest.mark.parametrize(
    ("count", "replicas", "cores", "actions"),
    [
        (2, [], {1: 2, 2: 2}, [Start(7, 1), Start(7, 2)]),
        (1, [replica(1, ready=False), replica(2)], {1: 2}, [Retire(1)]),
        (1, [replica(1, retired=True)], {1: 2}, [Start(7, 1)]),
        (1, [replica(1, worker=9)], {1: 2}, [Forget(1), Start(7, 1)]),
        (2, [replica(1, worker=9)], {}, []),
        (0, [replica(1, worker=9, retired=True)], {}, [Forget(1)]),
    ],
)
def test_placement(count, replicas, cores, actions):
    assert list(place({7: count}, replicas, cores)) == actions


small = st.integers(0, 4)


@given(
    st.lists(small, min_size=5, max_size=5),
    st.lists(st.tuples(small, small, st.booleans(), st.booleans())),
    st.dictionaries(small, st.integers(1, 8), min_size=1),
)
def test_one_round_of_placement_is_enough(counts, rows, cores):
    wanted = dict(enumerate(counts))
    replicas = {pk: Placed(pk, *row) for pk, row in enumerate(rows)}
    for pk, action in enumerate(list(place(wanted, replicas.values(), cores)), 1000):
        if isinstance(action, Start):
            replicas[pk] = Placed(pk, *action, ready=False, retired=False)
        elif isinstance(action, Retire):
            replicas[action.replica] = replicas[action.replica]._replace(retired=True)
        else:
            del replicas[action.replica]
    assert list(place(wanted, replicas.values(), cores)) == []
    assert Counter(r.deployed_model for r in replicas.values() if not r.retired) == Counter(wanted)


@given(st.dictionaries(st.text(), small).filter(lambda s: any(s.values())), st.integers(0, 100))
def test_sharing_out_keeps_proportions(split, total):
    shares = traffic.share_out(split, total)
    assert sum(shares.values()) == total
    assert all(abs(shares[key] - split[key] * total / sum(split.values())) < 1 for key in split)


def test_splits_around_a_deploy():
    assert traffic.after_deploy({"1": 100}, {}, "2", ["1"]) == {"1": 100}
    assert traffic.after_deploy({"1": 100}, {"1": 80, "0": 20}, "2", ["1"]) == {"1": 80, "2": 20}
    assert traffic.after_undeploy({"1": 100}, {}, "1", ["1"]) == {}
    assert traffic.after_undeploy({"1": 100}, {"1": 0, "2": 100}, "1", ["1", "2"]) == {"2": 100}
    with pytest.raises(ApiError, match="still takes traffic"):
        traffic.after_undeploy({"1": 50, "2": 50}, {}, "1", ["1", "2"])
    with pytest.raises(ApiError, match="not deployed"):
        traffic.after_deploy({}, {"3": 100}, "2", ["1"])


def test_back_off():
    assert [restarts.delay_s(n) for n in (1, 2, 3, 4, 8, 10**6)] == [0, 1, 2, 4, 60, 60]
    assert (restarts.count_failure(5, 1), restarts.count_failure(5, 600)) == (6, 1)


def test_readiness():
    up, loading, soon = Health(True, ""), Health(False, ""), timedelta(seconds=5)
    assert replicas_are_up(2, [up, up], soon)
    assert not replicas_are_up(2, [up, loading], soon)
    with pytest.raises(ApiError, match="it broke"):
        replicas_are_up(2, [up, Health(False, "it broke")], soon)
    with pytest.raises(ApiError, match="Only 0 of 1"):
        replicas_are_up(1, [], timedelta(hours=1))
