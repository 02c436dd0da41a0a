"""Passes everything that is not inference to control."""

from collections.abc import AsyncIterator

import httpcore

from endpoints.errors import ApiError, Code
from roost.gateway.http import Scope, Send

MAX_CONNECTIONS = 256
_TIMEOUTS_S = {"pool": 5.0, "connect": 5.0, "write": 60.0, "read": 600.0}
_HOP_BY_HOP = {b"connection", b"expect", b"keep-alive", b"te", b"transfer-encoding", b"upgrade"}
_FAILURES = (httpcore.NetworkError, httpcore.ProtocolError, httpcore.TimeoutException)


class Relay:
    def __init__(self, control_socket: str) -> None:
        # A new Unix connection costs little, and can never be one that control has just closed.
        self._connections = httpcore.AsyncConnectionPool(
            uds=control_socket, max_connections=MAX_CONNECTIONS, max_keepalive_connections=0
        )

    async def forward(self, scope: Scope, body: bytes | AsyncIterator[bytes], send: Send) -> None:
        headers = {name: value for name, value in scope["headers"] if name not in _HOP_BY_HOP}
        if isinstance(body, bytes):  # It has been inflated and measured anew.
            headers.pop(b"content-encoding", None)
            headers[b"content-length"] = b"%d" % len(body)
        target = b"?".join(filter(None, (scope["raw_path"], scope["query_string"])))
        try:
            reply = await self._connections.request(
                scope["method"],
                httpcore.URL(scheme=b"http", host=b"control", target=target),
                headers=list(headers.items()),
                content=body,
                extensions={"timeout": _TIMEOUTS_S},
            )
        except _FAILURES:
            raise ApiError(Code.UNAVAILABLE, "Control is not answering. Try again.") from None
        kept = [(name, value) for name, value in reply.headers if name.lower() not in _HOP_BY_HOP]
        await send({"type": "http.response.start", "status": reply.status, "headers": kept})
        await send({"type": "http.response.body", "body": reply.content})
