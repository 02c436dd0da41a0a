"""What is done with an endpoint's calls after they are answered: the request log, and a mirror."""

from datetime import UTC, datetime
from random import random

from endpoints.models import LoggedRequest
from endpoints.services.request_log import MAX_ENTRY_BYTES
from roost.gateway.calls import Call
from roost.gateway.http import Headers
from roost.gateway.limits import Bucket
from roost.gateway.mirrors import Mirror
from roost.gateway.passing import headers_in
from roost.gateway.routes import EndpointRow
from workers.dialects.verbs import VERBS

MAX_ENTRIES_A_SECOND = 200
"""For each endpoint."""

MAX_WAITING_BYTES = 32 << 20
_ENTRY_OVERHEAD_BYTES = 1024

PREDICTIONS = {"predict", "rawPredict"} | {name for name, verb in VERBS.items() if verb.predicts}
"""The verbs that are logged and mirrored. Others stream, or may do anything."""

WATCHED = PREDICTIONS | {"streamRawPredict", "invoke", "chat"}


class Logbook:
    """The entries that wait to be written. When it is full, more are dropped."""

    def __init__(self) -> None:
        self._entries: list[LoggedRequest] = []
        self._bytes = 0

    def add(self, endpoint_pk: int, call: Call, status: int, headers: Headers, body: bytes) -> None:
        size = len(call.body) + len(body) + _ENTRY_OVERHEAD_BYTES
        if size > MAX_ENTRY_BYTES or self._bytes + size > MAX_WAITING_BYTES:
            return
        self._bytes += size
        entry = LoggedRequest(
            endpoint_id=endpoint_pk,
            deployed_model_id=call.pool.row.deployed_model_id,
            time=datetime.now(UTC),
            seconds=call.seconds,
            status=status,
            verb=call.ticket.target.verb,
            headers=headers_in(call.ticket.head),
            request=call.body,
            reply_type=headers.media_type[:256],
            reply=b"" if call.has_streamed else body,
            size=size,
        )
        self._entries.append(entry)

    def take(self) -> list[LoggedRequest]:
        entries, self._entries, self._bytes = self._entries, [], 0
        return entries


class Watch:
    def __init__(self, endpoint: EndpointRow, logbook: Logbook, mirror: Mirror | None) -> None:
        self.mirror = mirror
        self._endpoint_pk, self._log_rate = endpoint.pk, endpoint.log_rate
        self._logbook = logbook
        self._bucket = Bucket(MAX_ENTRIES_A_SECOND)

    def saw(self, call: Call, status: int, headers: Headers, body: bytes) -> None:
        is_prediction = call.ticket.target.verb in PREDICTIONS
        if is_prediction and random() < self._log_rate and self._bucket.take():
            self._logbook.add(self._endpoint_pk, call, status, headers, body)
        if self.mirror is not None and not call.ticket.is_pinned:
            self.mirror.saw(call, status, headers, body, repeats=is_prediction)
