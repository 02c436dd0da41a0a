"""Receives an upload's body into a file that the store can keep as it is.

Django would put it in a nameless file under /tmp, which could then only be copied.
"""

from collections.abc import Awaitable, Callable
from typing import IO, Any, cast

from django.core.handlers.asgi import ASGIHandler
from django.http import JsonResponse
from rest_framework.request import Request

from endpoints import staging
from endpoints.api.base import as_api_error

Receive = Callable[[], Awaitable[Any]]

_SPOOL = "roost.spool"


class SpoolingHandler(ASGIHandler):
    async def handle(self, scope: Any, receive: Receive, send: Any) -> None:
        if not scope["path"].startswith("/upload/"):
            await super().handle(scope, receive, send)
            return
        try:
            with staging.new_spool() as spool:
                if await _receive_whole(receive, spool):
                    await super().handle(scope | {_SPOOL: spool}, _without_body(receive), send)
        except OSError as error:
            found = as_api_error(error)
            await self.send_response(JsonResponse(found.to_json(), status=found.http_status), send)


def body_of(request: Request) -> IO[bytes]:
    return cast(IO[bytes], getattr(request, "scope", {}).get(_SPOOL, request._request))


async def _receive_whole(receive: Receive, spool: IO[bytes]) -> bool:
    """False if the client left first."""
    while (message := await receive())["type"] == "http.request":
        spool.write(message["body"])
        if not message["more_body"]:
            spool.flush()
            spool.seek(0)
            return True
    return False


def _without_body(receive: Receive) -> Receive:
    """Django asks for the body, and then listens for the client's leaving."""
    unread = [{"type": "http.request"}]

    async def rest() -> Any:
        return unread.pop() if unread else await receive()

    return rest
