"""The gRPC front. A service is a table of methods from bytes to bytes, on the one dispatcher."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import grpc
import orjson
from click import ClickException

from endpoints.errors import ApiError, Code
from roost.gateway.dispatcher import TIMEOUT_HEADER, Dispatcher
from roost.gateway.http import RequestHeaders
from roost.gateway.options import Options
from roost.gateway.replies import Answer, CutShort
from roost.gateway.targets import Target

Method = Callable[[bytes, RequestHeaders], Awaitable[bytes]]
"""It raises ApiError to refuse. A call's metadata and deadline come as an HTTP request's would."""


class Streamed(NamedTuple):
    """A method with many replies to one request."""

    replies: Callable[[bytes, RequestHeaders], AsyncIterator[bytes]]


class Streams(NamedTuple):
    """A method with one reply to each of many requests."""

    reply: Method


Services = Mapping[str, Mapping[str, Method | Streamed | Streams]]

MAX_OPEN_CALLS = 4096
_STATUS_CODES = {code.value[0]: code for code in grpc.StatusCode}


async def start(services: Services, options: Options, max_bytes: int) -> grpc.aio.Server:
    settings = [("grpc.max_receive_message_length", max_bytes), ("grpc.so_reuseport", 0)]
    server = grpc.aio.server(
        handlers=[
            grpc.method_handlers_generic_handler(name, {k: _handler(v) for k, v in methods.items()})
            for name, methods in services.items()
        ],
        options=list(dict([*settings, *options.grpc_arguments]).items()),
        maximum_concurrent_rpcs=MAX_OPEN_CALLS,
    )
    for address in options.grpc_addresses:
        try:
            if tls := options.grpc_tls:
                identity = [(tls.key.encode(), tls.certificate.encode())]
                authority = tls.client_authority.encode() or None
                secured = grpc.ssl_server_credentials(identity, authority, tls.verifies_clients)
                server.add_secure_port(address, secured)
            else:
                server.add_insecure_port(address)
        except (RuntimeError, ValueError) as error:
            raise ClickException(f"gRPC cannot listen at {address}: {error}") from None
    await server.start()
    return server


def _handler(method: Method | Streamed | Streams) -> Any:
    async def one(request: bytes, context: Any) -> bytes:
        try:
            reply: Any = method.reply if isinstance(method, Streams) else method
            return bytes(await reply(request, _headers_of(context)))
        except ApiError as error:
            await _abort(context, error)
            raise

    async def many(request: bytes, context: Any) -> AsyncIterator[bytes]:
        assert isinstance(method, Streamed)
        try:
            async for reply in method.replies(request, _headers_of(context)):
                yield reply
        except ApiError as error:
            await _abort(context, error)

    async def each(requests: AsyncIterator[bytes], context: Any) -> AsyncIterator[bytes]:
        async for request in requests:
            yield await one(request, context)

    if isinstance(method, Streamed):
        return grpc.unary_stream_rpc_method_handler(many)
    if isinstance(method, Streams):
        return grpc.stream_stream_rpc_method_handler(each)
    return grpc.unary_unary_rpc_method_handler(one)


def _headers_of(context: Any) -> RequestHeaders:
    pairs = context.invocation_metadata()
    headers = {key.encode(): value.encode() for key, value in pairs if type(value) is str}
    if (seconds := context.time_remaining()) is not None:
        headers[TIMEOUT_HEADER] = b"%f" % max(seconds, 0.001)
    return headers


async def _abort(context: Any, error: ApiError) -> None:
    await context.abort(_STATUS_CODES[error.code.number], error.message[:2000])


@asynccontextmanager
async def answered(
    dispatcher: Dispatcher, target: Target, body: bytes, headers: RequestHeaders
) -> AsyncIterator[Answer]:
    """A replica's answer, once it has begun well. The target's errors must be text."""
    async with Answer(dispatcher, dispatcher.admit(target, headers), body) as answer:
        if not 200 <= answer.status < 300:
            raise _error(answer.status, answer.body)
        try:
            yield answer
        except CutShort as cut:
            raise _error(cut.last[0], cut.last[2]) from None


async def infer(
    dispatcher: Dispatcher, target: Target, body: bytes, headers: RequestHeaders
) -> bytes:
    """For a verb that is never streamed."""
    async with Answer(dispatcher, dispatcher.admit(target, headers), body) as answer:
        if answer.status != 200:
            raise _error(answer.status, answer.body)
        return answer.body


def _error(status: int, body: bytes) -> ApiError:
    try:
        message = str(orjson.loads(body)["error"])
    except (LookupError, TypeError, ValueError):  # A user's server has its own forms.
        message = body[:2000].decode(errors="replace")
    return ApiError(Code.of_http_status(status), message)
