from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from endpoints.errors import ApiError
from endpoints.policies import restarts, traffic
from endpoints.policies.readiness import Health, replicas_are_up

small = st.integers(0, 4)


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
    assert not replicas_are_up(1, [], soon, "no room")
    with pytest.raises(ApiError, match="no room"):
        replicas_are_up(1, [], 2 * soon, "no room")
    assert not replicas_are_up(1, [], timedelta(minutes=15))
    with pytest.raises(ApiError, match="Only 0 of 1"):
        replicas_are_up(1, [], timedelta(minutes=15) + soon)
