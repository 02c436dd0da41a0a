"""A gateway's end of the link to one replica."""

import asyncio
from contextlib import suppress
from itertools import count
from typing import TYPE_CHECKING

from roost.gateway.calls import Call
from workers.link import CHUNK, HELLO, REPLY, REQUEST, Link
from workers.polling import Wait

if TYPE_CHECKING:
    from roost.gateway.pools import Pool

FRAMES_PER_WRITE = 16
"""Enough to share a batch's fixed cost, and few enough that the replica works while more come."""

QUICK_S = 0.002
MAX_PACKED_CALLS = 128


class ReplicaLink(Link):
    def __init__(self, pool: "Pool") -> None:
        super().__init__()
        self.pool = pool
        self.calls: dict[int, Call] = {}
        self.backlog = 0
        self.quick = False
        self.closed = asyncio.Event()
        self._streams = count()
        self._retired = False
        self._for_a_call, self._for_a_reply = Wait(), Wait()
        self._call_soon = asyncio.get_running_loop().call_soon

    def request(self, call: Call) -> None:
        call.link = self
        call.stream = stream = next(self._streams)
        self.calls[stream] = call
        self.backlog += 1
        self.queue(REQUEST, stream, self.pool.timeout_s, call.ticket.head, call.body)
        frames = len(self.outbox) // 2
        if self.backlog == 1:
            self.flush()  # An idle replica should not wait for company.
            self._for_a_call.end()
            self._for_a_reply.begin()
        elif frames >= FRAMES_PER_WRITE:
            self.flush()
        elif frames == 1:
            self._call_soon(self.flush)

    def keeps_up(self, now: float) -> bool:
        """Whether it is quick at the moment: with its last answer, and with its oldest call."""
        if not (self.quick and self.backlog < MAX_PACKED_CALLS):
            return False
        for oldest in self.calls.values():
            return now - oldest.started < QUICK_S
        return True

    def frame_received(self, kind: int, stream: int, code: int, head: bytes, body: bytes) -> None:
        if kind >= CHUNK:
            if kind == HELLO:
                self.pool.adopt(self)
            elif (call := self.calls[stream]).respond is not None:
                call.has_streamed = True
                call.on_chunk(code, self.pool.headers_for(head), body)
            return
        call = self.calls.pop(stream)
        self.backlog -= 1
        self.pool.release(call)
        if kind == REPLY:
            call.succeed(code, head, body)
        else:
            call.fail(code, body.decode())
        self.quick = call.seconds < QUICK_S
        if not self.backlog:
            self._for_a_reply.end()
            self._for_a_call.begin()
        if self._retired and not self.calls:
            self.transport.close()

    def retire(self) -> None:
        """Take no more calls, and hang up after the last. That tells the replica it is drained."""
        self._retired = True
        self.pool.knocking.discard(self)
        with suppress(ValueError):
            self.pool.links.remove(self)
        if self.calls:
            self.pool.draining.add(self)
        else:
            self.transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        calls, self.calls = self.calls, {}
        self.retire()
        self.pool.draining.discard(self)
        for call in calls.values():
            self.pool.recover(call)
        self.closed.set()
