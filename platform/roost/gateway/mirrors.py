"""A gateway's part in a rollout: repeat calls to the candidate, and note how it does.

A call is repeated only once its caller has the answer, and replies are compared in another thread.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic

from endpoints.policies.differences import predictions_in
from endpoints.policies.rollouts import Calls, Tally, is_slow
from roost.gateway.calls import Call
from roost.gateway.http import Headers, Ticket
from roost.gateway.limits import Bucket
from roost.gateway.pools import Pool
from roost.gateway.routes import RolloutRow
from workers.link import PLAINLY

MAX_OPEN_CALLS = 4
MAX_PAIRS = 25
MAX_PAIRS_BYTES = 1 << 20
"""These two are for each report. One pair may pass the second."""

MAX_REPLY_BYTES = 8 << 20

Submit = Callable[[Call], None]


class _Repeat(Call):
    """It is no caller's, so it is not counted among the deployed model's requests."""

    __slots__ = ()

    def __init__(self, pool: Pool, of: Call, plainly: bool, done: Callable[..., None]) -> None:
        head = PLAINLY.encode() * plainly + of.ticket.head
        ticket = Ticket(of.ticket.target, head, [], of.ticket.timeout_s, is_pinned=True)
        super().__init__(pool, ticket, of.body, done)
        self.on_chunk = lambda *_: self.take_chunk()

    def answer(self, status: int, headers: Headers, body: bytes) -> None:
        if (done := self.respond) is not None:
            self.respond, self.seconds = None, monotonic() - self.started
            done(status, headers, b"" if self.has_streamed else body)


class Mirror:
    def __init__(self, row: RolloutRow, current: Pool, candidate: Pool, submit: Submit) -> None:
        self.row = row
        self._current, self._candidate = current, candidate
        self._submit = submit
        self._bucket = Bucket(row.rules.mirror_rate)
        self._open_calls = self._pairs_bytes = 0
        self._tally = Tally()
        self._pairs: list[tuple[bytes, bytes]] = []

    def saw(self, call: Call, status: int, headers: Headers, body: bytes, repeats: bool) -> None:
        if call.pool is self._candidate:
            self._count(self._tally.candidate, call.seconds, status >= 500, body)
        elif call.pool is self._current:
            _add(self._tally.current, call.seconds, status >= 500)
            if (
                repeats
                and status == 200
                and self._open_calls < MAX_OPEN_CALLS
                and self._bucket.take()
            ):
                self._repeat(call, headers, b"" if call.has_streamed else body)

    def _count(self, calls: Calls, seconds: float, failed: bool, body: bytes) -> None:
        _add(calls, seconds, failed)
        if failed:
            self._tally.last_error = body[:300].decode(errors="replace").replace("\0", "")

    def _repeat(self, call: Call, headers: Headers, reply: bytes) -> None:
        is_json = "json" in headers.media_type and ".grpc." not in call.ticket.target.verb
        plainly = (
            not is_json and self._current.row.is_repeatable and self._candidate.row.is_repeatable
        )
        replies = {self._current: reply if is_json else b""} if not plainly else {}

        def ask(pool: Pool) -> None:
            def done(status: int, _: Headers, body: bytes) -> None:
                self._open_calls -= 1
                replies[pool] = body if status == 200 else b""
                if pool is self._candidate:
                    self._count(self._tally.mirrored, repeat.seconds, status != 200, body)
                    slow = is_slow(self.row.rules, call.seconds, repeat.seconds)
                    self._tally.slow += slow and status == 200
                if len(replies) == 2:
                    self._keep(replies[self._current], replies[self._candidate])

            self._open_calls += 1
            self._submit(repeat := _Repeat(pool, call, plainly, done))

        ask(self._candidate)
        if plainly:
            ask(self._current)

    def _keep(self, ours: bytes, theirs: bytes) -> None:
        has_room = len(self._pairs) < MAX_PAIRS and self._pairs_bytes < MAX_PAIRS_BYTES
        if has_room and all(0 < len(reply) <= MAX_REPLY_BYTES for reply in (ours, theirs)):
            self._pairs.append((ours, theirs))
            self._pairs_bytes += len(ours) + len(theirs)

    def take(self) -> Callable[[], Tally] | None:
        """What makes the tally since the last time. Call that off the event loop."""
        tally, pairs = self._tally, self._pairs
        self._tally, self._pairs, self._pairs_bytes = Tally(), [], 0
        is_empty = not (tally.current.count or tally.candidate.count or tally.mirrored.count)
        return None if is_empty else partial(_compare, tally, pairs)


def _add(calls: Calls, seconds: float, failed: bool) -> None:
    calls.count += 1
    calls.errors += failed
    calls.seconds += seconds


def _compare(tally: Tally, pairs: list[tuple[bytes, bytes]]) -> Tally:
    for ours, theirs in pairs:
        with suppress(ValueError):
            current = predictions_in(ours)
            try:
                candidate = predictions_in(theirs)
            except ValueError:
                candidate = []
            tally.differences.add(current, candidate)
    return tally
