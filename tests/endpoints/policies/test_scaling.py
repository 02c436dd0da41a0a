import numpy as np
import pytest

from endpoints.policies import scaling
from endpoints.policies.load import LATENCY_BOUNDS_S, Load
from endpoints.policies.scaling import CPU, REQUEST_COUNT, WINDOW_S


@pytest.mark.parametrize(
    ("load", "targets", "replicas"),
    [
        (Load(), {}, 0),
        (Load({200: 4, 429: 900}, limited=900), {REQUEST_COUNT: 60}, 1),
        (Load(open_s=2.1 * WINDOW_S), {}, 1),
        (Load(open_s=7 * WINDOW_S), {}, 4),
        (Load(open_s=7 * WINDOW_S, cpu_s=0.9 * WINDOW_S), {CPU: 60}, 2),
        (Load({200: 5 * WINDOW_S}, cpu_s=0.9 * WINDOW_S), {CPU: 60, REQUEST_COUNT: 100}, 3),
    ],
)
def test_what_a_load_needs(load, targets, replicas):
    assert scaling.needed(load, targets) == replicas


def test_it_scales_up_at_once_and_down_late():
    needs = [(0, 1), (10, 5), (20, 2)]
    assert [scaling.target(needs, now, 60) for now in (20, 70, 71, 81)] == [5, 5, 2, 0]


def test_a_percentile_is_in_the_bucket_of_the_true_one():
    seconds = np.random.default_rng(0).lognormal(-5, 1.5, 5000)
    buckets = np.searchsorted(LATENCY_BOUNDS_S, seconds)
    load = Load(latencies=np.bincount(buckets, minlength=len(LATENCY_BOUNDS_S) + 1).tolist())
    for quantile in (0.5, 0.95, 0.99):
        both = [(load + load).latency_s(quantile), np.quantile(seconds, quantile)]
        assert len(set(np.searchsorted(LATENCY_BOUNDS_S, both))) == 1
    assert Load().latency_s(0.5) is None
