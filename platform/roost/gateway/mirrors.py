"""A gateway's part in a rollout: repeat calls to the candidate, and note how it does.

A call is repeated only once its caller has the answer, and replies are compared in another thread.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic

from endpoints.policies.differences import predictions_in
from endpoints.policies.rollouts import Calls, Tally, is_slow, patience_s
from roost.gateway.calls import Call
from roost.gateway.http import Headers, Respond, Ticket
from roost.gateway.limits import Bucket
from roost.gateway.pools import Pool
from roost.gateway.routes import RolloutRow
from workers.link import PLAINLY

MAX_OPEN_CALLS = 4
REST = 9
"""Times as long as a repeat took, before a candidate that has callers gets the next."""

MAX_PAIRS = 25
MAX_PAIRS_BYTES = 1 << 20
"""These two are for each report. One pair may pass the second."""

MAX_REPLY_BYTES = 8 << 20

Submit = Callable[[Call], None]


class _Repeat(Call):
    """It is no caller's, so it is not counted among the deployed model's requests."""

    __slots__ = ()

    def __init__(self, pool: Pool, ticket: Ticket, body: bytes, done: Respond) -> None:
        super().__init__(pool, ticket, body, done)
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
        self._rested_at = 0.0
        self._tally = Tally()
        self._pairs: list[tuple[bytes, bytes]] = []

    def saw(self, call: Call, status: int, headers: Headers, body: bytes, repeats: bool) -> None:
        if call.pool is self._candidate:
            self._count(self._tally.candidate, status, call.seconds, body)
        elif call.pool is self._current:
            self._tally.current.add(status, call.seconds)
            if repeats and status == 200 and self._has_room() and self._bucket.take():
                self._repeat(call, headers, b"" if call.has_streamed else body)

    def _count(self, calls: Calls, status: int, seconds: float, body: bytes) -> None:
        calls.add(status, seconds)
        if status >= 400:
            self._tally.last_error = body[:300].decode(errors="replace").replace("\0", "")

    def _is_idle(self) -> bool:
        return self._candidate.open_calls < max(1, len(self._candidate.links))

    def _has_room(self) -> bool:
        if not self.row.rules.steps[self.row.step]:
            return self._open_calls < MAX_OPEN_CALLS
        return not self._open_calls and monotonic() >= self._rested_at

    def _repeat(self, call: Call, headers: Headers, reply: bytes) -> None:
        rules, sides = self.row.rules, (self._current, self._candidate)
        # These two say JSON, and hold protobuf or Base64.
        is_packed = call.ticket.target.verb.startswith(("tfserving.grpc", "openai.embeddings"))
        is_json = "json" in headers.media_type and not is_packed
        plainly = not is_json and all(pool.row.is_repeatable for pool in sides)
        replies = {} if plainly else {self._current: reply if is_json else b""}
        is_fair = self._is_idle() or not rules.steps[self.row.step]
        timeout_s = min(call.ticket.timeout_s, patience_s(rules, call.seconds))
        head = PLAINLY.encode() * plainly + call.ticket.head
        ticket = Ticket(call.ticket.target, head, [], timeout_s, is_pinned=True)

        def done(pool: Pool, status: int, _: Headers, body: bytes) -> None:
            self._open_calls -= 1
            replies[pool], seconds = body if status == 200 else b"", monotonic() - started
            if pool is self._candidate:
                self._count(self._tally.mirrored, status, seconds, body)
                self._rested_at = monotonic() + seconds * REST
                if is_fair and status == 200:
                    self._tally.timed += 1
                    self._tally.slow += is_slow(rules, call.seconds, seconds)
            if len(replies) == 2:
                self._keep(replies[self._current], replies[self._candidate])

        self._tally.sent += 1
        started = monotonic()
        for pool in sides if plainly else sides[1:]:
            self._open_calls += 1
            self._submit(_Repeat(pool, ticket, call.body, partial(done, pool)))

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
