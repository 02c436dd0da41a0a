"""A loop stays awake only while that pays."""

from types import SimpleNamespace

import pytest

from workers import polling


@pytest.fixture
def polls_in(monkeypatch):
    """How often a wait of so many seconds is polled, on a clock where each poll takes `poll_s`."""
    now, due, wait = [1.0], [], polling.Wait()
    loop = SimpleNamespace(call_soon=due.append)
    monkeypatch.setattr(polling, "monotonic", lambda: now[0])
    monkeypatch.setattr(polling, "asyncio", SimpleNamespace(get_running_loop=lambda: loop))

    def polls(seconds, poll_s=1e-5):
        def take_a_turn():
            now[0] += poll_s
            turns.append(poll_s)

        monkeypatch.setattr(polling, "os", SimpleNamespace(sched_yield=take_a_turn))
        turns, end = [], now[0] + seconds
        wait.begin()
        while due and now[0] < end:
            due.pop()()
        now[0] = max(now[0], end)
        wait.end()
        while due:
            due.pop()()
        return len(turns)

    return polls


def test_only_after_a_short_wait_and_never_for_long(polls_in):
    found = [polls_in(seconds) for seconds in (1, 4.5e-5, 4.5e-5, 1, 1)]
    assert found == [0, 0, 5, pytest.approx(15, abs=1), 0]


def test_it_leaves_a_crowded_core_alone_for_a_while(polls_in):
    assert [polls_in(1e-5), polls_in(1e-5, poll_s=0.003)] == [0, 1]
    assert [polls_in(seconds) for seconds in (5e-6, 5e-6, 0.5, 5e-6, 5e-6)] == [0, 0, 0, 0, 1]
