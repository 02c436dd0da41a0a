"""Vertex's PredictionService. Each call becomes the one that its REST client would make."""

import asyncio
from collections.abc import AsyncIterator, Callable
from functools import lru_cache, partial
from typing import Any, TypeVar

import orjson

from endpoints.errors import invalid
from roost.gateway.dispatcher import Dispatcher
from roost.gateway.grpc import messages, values
from roost.gateway.grpc.front import Method, Streamed, Streams, answered, infer
from roost.gateway.grpc.messages import kind_of
from roost.gateway.http import RequestHeaders
from roost.gateway.targets import Errors, Target, parse_target

ENDPOINT_HEADER = b"x-vertex-ai-endpoint-id"
LONG_BYTES = 1 << 20
"""A longer message is translated in a thread, so that other calls go on meanwhile."""

T = TypeVar("T")


class Predictions:
    def __init__(self, dispatcher: Dispatcher, version: str) -> None:
        self._dispatcher = dispatcher
        self._version = version

    def methods(self) -> dict[str, Method | Streamed | Streams]:
        direct = partial(self._by_json, "DirectPredict", "directPredict")
        return {
            "Predict": self._predict,
            "Explain": partial(self._by_json, "Explain", "explain"),
            "DirectPredict": direct,
            "StreamDirectPredict": Streams(direct),  # Its messages have the same fields.
            "RawPredict": self._raw_predict,
            "StreamRawPredict": Streamed(partial(self._stream, "streamRawPredict")),
            "ChatCompletions": Streamed(partial(self._stream, "chat")),
        }

    async def _predict(self, content: bytes, headers: RequestHeaders) -> bytes:
        request = messages.parse(kind_of("roost.PredictRequest"), content)
        target = _target(request.endpoint, "predict", headers)
        self._dispatcher.find(target, headers)  # No stranger's message is worth translating.
        body = await _translate(len(content), _predict_body, request)
        reply = await infer(self._dispatcher, target, body, headers)
        return await _translate(len(reply), _predict_reply, reply)

    async def _by_json(
        self, name: str, verb: str, content: bytes, headers: RequestHeaders
    ) -> bytes:
        request = messages.parse(kind_of(f"{name}Request", self._version), content)
        target = _target(request.endpoint, verb, headers)
        self._dispatcher.find(target, headers)
        request.ClearField("endpoint")
        # json_format is slow, so far less counts as long.
        body = await _translate(64 * len(content), lambda: orjson.dumps(messages.to_json(request)))
        reply, kind = (
            await infer(self._dispatcher, target, body, headers),
            kind_of(f"{name}Response", self._version),
        )
        return await _translate(
            64 * len(reply), lambda: messages.from_json(kind, orjson.loads(reply))
        )

    async def _raw_predict(self, content: bytes, headers: RequestHeaders) -> bytes:
        chunks = [chunk async for chunk in self._chunks("rawPredict", content, headers)]
        return _http_body(chunks[0][0], b"".join(chunk for _, chunk in chunks))

    async def _stream(
        self, verb: str, content: bytes, headers: RequestHeaders
    ) -> AsyncIterator[bytes]:
        async for media_type, chunk in self._chunks(verb, content, headers):
            if chunk:
                yield _http_body(media_type, chunk)

    async def _chunks(
        self, verb: str, content: bytes, headers: RequestHeaders
    ) -> AsyncIterator[tuple[str, bytes]]:
        request = messages.parse(kind_of("RawPredictRequest"), content)
        target, given = _target(request.endpoint, verb, headers), request.http_body
        headers = {**headers, b"content-type": (given.content_type or "application/json").encode()}
        async with answered(self._dispatcher, target, given.data, headers) as answer:
            async for chunk in answer.chunks():
                yield answer.headers.media_type, chunk


def _target(endpoint: str, verb: str, headers: RequestHeaders) -> Target:
    named = headers.get(ENDPOINT_HEADER, b"").decode()
    if named and not endpoint:
        return Target(named, verb)
    if (target := _named(endpoint, verb)) is None:
        raise invalid(f"{endpoint[:200]!r} is not projects/P/locations/L/endpoints/ENDPOINT.")
    if named not in ("", target.endpoint_id):
        raise invalid(f"{ENDPOINT_HEADER.decode()} names another endpoint than the request does.")
    return target


@lru_cache(maxsize=1024)
def _named(endpoint: str, verb: str) -> Target | None:
    target = parse_target(f"/v1/{endpoint[:300]}:predict".encode(), "POST")
    return (
        target._replace(verb=verb, errors=Errors.TEXT)
        if target and target.name == endpoint
        else None
    )


async def _translate(size: int, work: Callable[..., T], *arguments: Any) -> T:
    return work(*arguments) if size < LONG_BYTES else await asyncio.to_thread(work, *arguments)


def _predict_body(request: Any) -> bytes:
    parameters = values.to_json([request.parameters])[1:-1] if request.parameters else b"null"
    rest = b"" if parameters == b"null" else b',"parameters":' + parameters
    return b'{"instances":%s%s}' % (values.to_json(list(request.instances)), rest)


def _predict_reply(content: bytes) -> bytes:
    reply = orjson.loads(content)
    predictions = reply["predictions"]
    message = kind_of("roost.PredictResponse")(
        predictions=values.from_json(predictions if type(predictions) is list else [predictions]),
        deployed_model_id=reply["deployedModelId"],
        model=reply["model"],
        model_display_name=reply["modelDisplayName"],
        model_version_id=reply["modelVersionId"],
        metadata=values.from_json([reply["metadata"]])[0] if "metadata" in reply else b"",
    )
    return bytes(message.SerializeToString())


def _http_body(media_type: str, data: bytes) -> bytes:
    return bytes(
        kind_of("google.api.HttpBody")(content_type=media_type, data=data).SerializeToString()
    )
