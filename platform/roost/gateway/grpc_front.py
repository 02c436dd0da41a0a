"""The gRPC front. A service is a table of methods from bytes to bytes, on the one dispatcher."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import grpc
import orjson
from click import ClickException

from endpoints.errors import ApiError, Code
from roost.gateway.dispatcher import TIMEOUT_HEADER, Dispatcher
from roost.gateway.http import Reply, RequestHeaders
from roost.gateway.options import Options
from roost.gateway.targets import Target

Method = Callable[[bytes, RequestHeaders], Awaitable[bytes]]
"""It raises ApiError to refuse. A call's metadata and deadline come as an HTTP request's would."""

Services = Mapping[str, Mapping[str, Method]]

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


def _handler(method: Method) -> Any:
    async def handle(request: bytes, context: Any) -> bytes:
        pairs = context.invocation_metadata()
        headers = {key.encode(): value.encode() for key, value in pairs if type(value) is str}
        if (seconds := context.time_remaining()) is not None:
            headers[TIMEOUT_HEADER] = b"%f" % max(seconds, 0.001)
        try:
            return await method(request, headers)
        except ApiError as error:
            await context.abort(_STATUS_CODES[error.code.number], error.message[:2000])
            raise

    return grpc.unary_unary_rpc_method_handler(handle)


async def infer(
    dispatcher: Dispatcher, target: Target, body: bytes, headers: RequestHeaders
) -> bytes:
    """A replica's reply. The target's errors must be text."""
    replied: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()

    def respond(*reply: Any) -> None:
        if not replied.done():
            replied.set_result(reply)

    call = dispatcher.dispatch(dispatcher.admit(target, headers), body, respond)
    try:
        status, _, content = await replied
    finally:
        if call:
            call.cancel()  # This does nothing to one that has been answered.
    if status != 200:
        raise ApiError(Code.of_http_status(status), orjson.loads(content)["error"])
    return content
