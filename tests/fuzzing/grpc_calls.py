"""What the gRPC front reads before any model does: HTTP/2's frames, and then a message."""

import gzip
from contextlib import suppress
from functools import cache

import hpack
from google.protobuf import json_format
from hyperframe.frame import Frame

from endpoints.errors import ApiError, Code
from roost.gateway.grpc import http2
from roost.gateway.grpc.front import Front, GuardedConnection
from roost.gateway.grpc.messages import kind_of
from roost.gateway.grpc.methods import Inference
from roost.gateway.grpc.services import services
from tests.fuzzing import Target
from tests.fuzzing.mutations import cut_up
from tests.support.gateway import ENDPOINT, Transport, gateway_here


def _frames_in_reply(gateway, pieces):
    """All of the pieces come before any reply, so that only the cuts differ."""
    front = Front(gateway.dispatcher, services(gateway.dispatcher, gateway.control), 1000)
    connection, written, frames = GuardedConnection(front), bytearray(), []
    transport = Transport(connection, written.extend)

    def send():
        connection.connection_made(transport)
        for piece in pieces:
            if not transport.closed:
                connection.data_received(piece)

    gateway.run(send)
    gateway.run(transport.close)
    assert (front.open_calls, front.received_bytes, gateway.pool.open_calls) == (0, 0, 0)
    rest, heads = memoryview(written), hpack.Decoder()
    while rest:
        frame, size = Frame.parse_frame_header(rest[:9])
        frame.parse_body(rest[9 : 9 + size])
        frames.append(bytes(rest[: 9 + size]))
        if frame.type == http2.HEADERS:
            assert ("grpc-status", str(Code.INTERNAL.number)) not in heads.decode(frame.data)
        rest = rest[9 + size :]
    return frames


def _check_frames(data):
    data = http2.PREFACE + data
    with gateway_here() as gateway:
        assert _frames_in_reply(gateway, [data]) == _frames_in_reply(gateway, cut_up(data))


def _frame(kind, flags, stream, payload):
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def _call(stream, method, message, compressed=False, **more):
    fields = {":path": method, "content-type": "application/grpc", "authorization": "k"}
    fields |= {"grpc-encoding": "gzip"} if compressed else {}
    head = hpack.Encoder().encode(fields | more, huffman=False)
    message = gzip.compress(message, mtime=0) if compressed else message
    content = bytes([compressed]) + len(message).to_bytes(4) + message
    return b"".join(
        [
            _frame(http2.HEADERS, 0, stream, head[:9]),
            _frame(http2.CONTINUATION, http2.END_HEADERS, stream, head[9:]),
            _frame(http2.DATA, http2.PADDED | http2.END_STREAM, stream, b"\1" + content + b"\0"),
        ]
    )


def _message(kind, **fields):
    return json_format.ParseDict(fields, kind_of(kind)()).SerializeToString(deterministic=True)


_VERTEX, _TFSERVING = (
    "/google.cloud.aiplatform.v1.",
    "/tensorflow.serving.PredictionService/Predict",
)
_RAW = _message(
    "RawPredictRequest", endpoint=ENDPOINT, httpBody={"contentType": "a", "data": "YQ=="}
)
_FOR_E = b"\n\3\n\1e"
_CONTROLS = [
    _frame(http2.SETTINGS, 0, 0, b"\0\4\0\0\0\7"),
    _frame(http2.WINDOW_UPDATE, 0, 1, b"\0\0\0\7"),
    _frame(http2.RST_STREAM, 0, 1, bytes(4)),
    _frame(http2.PING, 0, 0, bytes(8)),
    _frame(http2.DATA, 0, 1, bytes(5)),
]

GRPC_FRAMES = Target(
    _check_frames,
    [
        _call(1, _TFSERVING, _FOR_E) + _call(3, _TFSERVING, _FOR_E, compressed=True),
        _CONTROLS[0] + _call(1, f"{_VERTEX}PredictionService/RawPredict", _RAW) + _CONTROLS[1],
        _call(1, f"{_VERTEX}PredictionService/StreamRawPredict", _RAW) + _CONTROLS[2],
        _call(1, f"{_VERTEX}ModelService/GetModel", b"\n\tprojects/", **{"grpc-timeout": "9H"}),
    ],
    [*_CONTROLS, *(bytes([number]) for number in (0, 1, 2, 4, 8, 9, 0x20, 0x3F, 0x80, 0xBE))],
    findings=[_frame(http2.HEADERS, http2.END_HEADERS, 1, b"\xff" * 9)],
    seeded_runs=150,
)


@cache
def _inferences():
    every = (m for methods in services(None, None).values() for m in methods.values())
    return [method for method in every if type(method) is Inference]


def _check_messages(message):
    async def ask_control(methods):
        for method in methods:
            with suppress(ApiError):
                assert [reply async for reply in method(message, {b"authorization": b"k"})]

    for method in _inferences():
        with suppress(ApiError):
            assert type(method.to_body(method.address(message, {})[1])) is bytes
    with gateway_here() as gateway:
        offered = services(gateway.dispatcher, gateway.control)
        for service in ("ModelService", "EndpointService", "JobService"):
            methods = offered[f"{_VERTEX[1:]}{service}"].values()
            gateway.loop.run_until_complete(ask_control(methods))


GRPC_MESSAGES = Target(
    _check_messages,
    [
        _FOR_E,
        _message("PredictRequest", endpoint=ENDPOINT, instances=[[1, 2]], parameters={"a": None}),
        _message("ExplainRequest", endpoint=ENDPOINT, instances=[{"a": 1}], deployedModelId="1"),
        _message(
            "DirectPredictRequest", endpoint=ENDPOINT, inputs=[{"floatVal": [1], "shape": [1]}]
        ),
        _message("ListModelsRequest", parent="projects/p", filter="a", readMask="a,b", pageSize=2),
        _message(
            "UpdateEndpointRequest",
            endpoint={"name": ENDPOINT, "createTime": "2024-02-29T00:00:00Z", "labels": {"a": "b"}},
            updateMask="labels",
        ),
    ],
    [bytes([number]) for number in range(32)],
    seeded_runs=100,
)
