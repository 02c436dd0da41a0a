"""The general HTTP front, as plain ASGI. It can answer any request."""

from collections.abc import Awaitable, Callable

import orjson

from endpoints import metrics, staging
from endpoints.errors import ApiError, Code, invalid
from endpoints.policies.access import Action, authorise
from roost.gateway import lindorm, statuses
from roost.gateway.bodies import BodyReader, chunks_of
from roost.gateway.calls import new_request_id
from roost.gateway.dispatcher import Dispatcher
from roost.gateway.http import (
    JSON,
    Disconnected,
    Headers,
    Message,
    Receive,
    Reply,
    RequestHeaders,
    Scope,
    Send,
    error_reply,
    request_id_in,
)
from roost.gateway.inference import Inference, malformed, send_whole
from roost.gateway.relay import MAX_CONTROL_BODY_BYTES, Relay
from roost.gateway.targets import Errors, parse_target

_METRICS = Headers({"Content-Type": metrics.CONTENT_TYPE})


class GatewayApp:
    def __init__(
        self,
        dispatcher: Dispatcher,
        relay: Relay,
        report: Callable[[], Awaitable[None]],
        max_body_bytes: int,
    ) -> None:
        self._report = report
        self._dispatcher = dispatcher
        self._relay = relay
        self._infer = Inference(dispatcher, max_body_bytes)
        self._control_bodies = BodyReader(MAX_CONTROL_BODY_BYTES)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        own_id = b"x-request-id", request_id_in(dict(scope["headers"])) or new_request_id()
        scope["headers"] = [*(pair for pair in scope["headers"] if pair[0] != own_id[0]), own_id]

        async def send_with_id(message: Message) -> None:
            if "headers" in message:
                message["headers"] = [*message["headers"], own_id]
            await send(message)

        if scope["path"].startswith(lindorm.PREFIX):
            await self._answer(scope, *await lindorm.adapted(scope, receive, send_with_id))
        else:
            await self._answer(scope, receive, send_with_id)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, path = dict(scope["headers"]), scope["path"]
        url = b"?".join(filter(None, (scope["raw_path"], scope["query_string"])))
        try:
            if target := parse_target(url, scope["method"]):
                await self._infer(target, scope, receive, send)
            elif reply := self._answer_shortly(scope, headers):
                await send_whole(send, reply)
            elif path == "/metrics":
                authorise(self._dispatcher.grant_of(headers), Action.READ)
                await self._report()  # So that the sum has all that this gateway has answered.
                await self._relay.forward(scope, b"", send)
            elif path.startswith("/upload/"):
                # Control would write the whole body to disk before it looked at the key.
                authorise(self._dispatcher.grant_of(headers), Action.UPLOAD)
                await self._relay.forward(
                    scope, chunks_of(receive, headers, staging.MAX_OBJECT_BYTES), send
                )
            else:
                # Whole, since Django REST framework takes a body of unknown length for none.
                await self._relay.forward(
                    scope, await self._control_bodies.read(receive, headers), send
                )
        except ApiError as error:
            is_lindorm = path.startswith(lindorm.PREFIX)
            await send_whole(
                send, error_reply(error, Errors.LINDORM if is_lindorm else Errors.STATUS)
            )
        except Disconnected:
            pass

    def _answer_shortly(self, scope: Scope, headers: RequestHeaders) -> Reply | None:
        """What is left of the short dialects' paths, once those that name a model are taken."""
        dispatcher, path = self._dispatcher, scope["path"]
        if path == "/" and b"text/html" in headers.get(b"accept", b""):
            return 302, Headers({"Location": "/console/"}), b""
        if path in statuses.OF_THE_SERVER:
            return 200, JSON, orjson.dumps(statuses.OF_THE_SERVER[path])
        if dispatcher.monitor and path == dispatcher.options.monitoring_path:
            return 200, _METRICS, dispatcher.monitor.render()
        if path == "/v2/repository/index":
            routes = list(dispatcher.directory.visible(dispatcher.grant_of(headers)))
            return 200, JSON, orjson.dumps(statuses.repository_index(routes))
        if path.startswith("/v2/"):
            return error_reply(ApiError(Code.NOT_FOUND, f"Roost has no {path[:200]}."), Errors.TEXT)
        if path.endswith("/v1/models") and not dispatcher.options.all_public:
            routes = list(dispatcher.directory.visible(grant := dispatcher.grant_of(headers)))
            if not (routes or grant):
                authorise(None, Action.GET_ENDPOINT)
            return 200, JSON, orjson.dumps(statuses.openai_models(routes))
        if path == "/v1/models":
            return error_reply(invalid("Missing model name in request."), Errors.TEXT)
        if path.startswith("/v1/models"):
            return error_reply(malformed(scope), Errors.TEXT)
        return None
