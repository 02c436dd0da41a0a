"""Vertex's PredictionService. Each call becomes the one that its REST client would make."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from functools import lru_cache, partial
from typing import Any

import orjson

from endpoints.errors import invalid
from roost.gateway.dispatcher import Dispatcher
from roost.gateway.grpc import messages, values
from roost.gateway.grpc.messages import kind_of
from roost.gateway.grpc.methods import LONG_BYTES, Inference, Method, error_of, unary
from roost.gateway.http import RequestHeaders
from roost.gateway.replies import Answer, CutShort
from roost.gateway.targets import Errors, Target, parse_target

ENDPOINT_HEADER = b"x-vertex-ai-endpoint-id"


class Predictions:
    def __init__(self, dispatcher: Dispatcher, version: str) -> None:
        self._dispatcher = dispatcher
        self._version = version

    def methods(self) -> dict[str, Method]:
        direct = self._by_json("DirectPredict", "directPredict")
        address = partial(_address, kind_of("roost.PredictRequest"), "predict")
        return {
            "Predict": Inference(address, _predict_body, _predict_reply),
            "Explain": self._by_json("Explain", "explain"),
            "DirectPredict": direct,
            "StreamDirectPredict": direct._replace(takes_many=True),  # It has the same fields.
            "RawPredict": unary(self._raw_predict),
            "StreamRawPredict": partial(self._stream, "streamRawPredict"),
            "ChatCompletions": partial(self._stream, "chat"),
        }

    def _by_json(self, name: str, verb: str) -> Inference:
        def to_body(request: Any) -> bytes:
            request.ClearField("endpoint")
            return orjson.dumps(messages.to_json(request))

        def from_body(body: bytes) -> bytes:
            return messages.from_json(kind_of(f"{name}Response", self._version), orjson.loads(body))

        address = partial(_address, kind_of(f"{name}Request", self._version), verb)
        # json_format is slow, so far less counts as long.
        return Inference(address, to_body, from_body, LONG_BYTES // 64)

    async def _raw_predict(self, content: bytes, headers: RequestHeaders) -> bytes:
        chunks = [chunk async for chunk in self._chunks("rawPredict", content, headers)]
        return _http_body(chunks[0][0], b"".join(chunk for _, chunk in chunks))

    async def _stream(
        self, verb: str, content: bytes, headers: RequestHeaders
    ) -> AsyncIterator[bytes]:
        async with aclosing(self._chunks(verb, content, headers)) as chunks:
            async for media_type, chunk in chunks:
                if chunk:
                    yield _http_body(media_type, chunk)

    async def _chunks(
        self, verb: str, content: bytes, headers: RequestHeaders
    ) -> AsyncGenerator[tuple[str, bytes]]:
        target, request = _address(kind_of("RawPredictRequest"), verb, content, headers)
        given, dispatcher = request.http_body, self._dispatcher
        headers = {**headers, b"content-type": (given.content_type or "application/json").encode()}
        async with Answer(dispatcher, dispatcher.admit(target, headers), given.data) as answer:
            if not 200 <= answer.status < 300:
                raise error_of(answer.status, answer.body)
            try:
                async for chunk in answer.chunks():
                    yield answer.headers.media_type, chunk
            except CutShort as cut:
                raise error_of(cut.last[0], cut.last[2]) from None


def _address(kind: Any, verb: str, content: bytes, headers: RequestHeaders) -> tuple[Target, Any]:
    request = messages.parse(kind, content)
    return _target(request.endpoint, verb, headers), request


def _target(endpoint: str, verb: str, headers: RequestHeaders) -> Target:
    named = headers.get(ENDPOINT_HEADER, b"").decode("latin-1")
    if named and not endpoint:
        return Target(named, verb)
    if (target := _named(endpoint[:300], verb)) is None:  # The cache keeps what it is given.
        raise invalid(f"{endpoint[:200]!r} is not projects/P/locations/L/endpoints/ENDPOINT.")
    if named not in ("", target.endpoint_id):
        raise invalid(f"{ENDPOINT_HEADER.decode()} names another endpoint than the request does.")
    return target


@lru_cache(maxsize=1024)
def _named(endpoint: str, verb: str) -> Target | None:
    target = parse_target(f"/v1/{endpoint}:predict".encode(), "POST")
    return (
        target._replace(verb=verb, errors=Errors.TEXT)
        if target and target.name == endpoint
        else None
    )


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
