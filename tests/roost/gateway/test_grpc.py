"""The gRPC front, to grpcio's client, and its HTTP/2, to h2's."""

import asyncio
from types import SimpleNamespace

import grpc
import pytest
from google.protobuf import json_format
from h2 import events
from h2.connection import H2Connection
from h2.settings import SettingCodes
from hypothesis import given
from hypothesis import strategies as st

from roost import tls
from roost.gateway import guarded, watchdog
from roost.gateway.grpc import front, http2
from roost.gateway.grpc.messages import kind_of
from roost.gateway.grpc.methods import unary
from roost.gateway.options import Options, Tls
from tests.support import toys
from tests.support.installation import PARENT
from tests.support.waiting import free_port

SERVICE = "/google.cloud.aiplatform.v1.PredictionService"
DIRECT = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
Code = grpc.StatusCode


@pytest.fixture(scope="module")
def channel(roost):
    trusted = grpc.ssl_channel_credentials((roost.home / "tls/ca.pem").read_bytes())
    address = roost.call("GET", f"{roost.url}/v1/addresses")["grpc"]
    with grpc.secure_channel(address, trusted, DIRECT) as opened:
        yield opened


def message(kind, endpoint, **fields):
    fields["endpoint"] = f"{PARENT}/endpoints/{endpoint}"
    return json_format.ParseDict(fields, kind_of(kind)()).SerializeToString()


def bearing(token):
    return [("authorization", f"Bearer {token}")]


@pytest.fixture(scope="module")
def predict(roost, channel):
    def start(endpoint, rows, token=roost.token, **options):
        def read(reply):
            found = kind_of("PredictResponse").FromString(reply)
            return json_format.MessageToDict(found)["predictions"]

        call = channel.unary_unary(f"{SERVICE}/Predict", response_deserializer=read)
        request = message("PredictRequest", endpoint, instances=rows)
        return call.future(request, metadata=bearing(token), **options)

    return start


def test_calls_at_once_each_get_their_own_answer(predict, toy_endpoint):
    calls = [predict(toy_endpoint, [[toys.ECHO, n]], timeout=30 + n) for n in range(500)]
    assert [call.result() for call in calls] == [[n] for n in range(500)]


@pytest.mark.parametrize("compression", list(grpc.Compression))
def test_messages_of_many_windows_in_both_directions(roost, channel, toy_endpoint, compression):
    body = b'{"instances": [%s[2, 1]]}' % (b"[2, 0.123456789012], " * 300_000)
    request = kind_of("RawPredictRequest")(
        endpoint=f"{PARENT}/endpoints/{toy_endpoint}", http_body={"data": body}
    )
    reply = channel.unary_unary(f"{SERVICE}/RawPredict")(
        request.SerializeToString(), metadata=bearing(roost.token), compression=compression
    )
    expected = b'{"predictions":[%s1.0]}' % (b"0.123456789012," * 300_000)
    assert kind_of("google.api.HttpBody").FromString(reply).data == expected


def test_a_long_message_is_translated_apart(predict, toy_endpoint):
    rows = [[toys.ECHO, n] for n in range(50_000)]
    assert predict(toy_endpoint, rows).result() == list(range(50_000))


def test_each_of_many_messages_is_answered_in_turn(roost, channel, toy_endpoint):
    def request(number):
        tensor = {"dtype": "DOUBLE", "shape": [1, 2], "doubleVal": [toys.ECHO, number]}
        return message("DirectPredictRequest", toy_endpoint, inputs=[tensor])

    call = channel.stream_stream(f"{SERVICE}/StreamDirectPredict")
    replies = call(map(request, range(50)), metadata=bearing(roost.token))
    found = [kind_of("DirectPredictResponse").FromString(reply).outputs[0] for reply in replies]
    assert [list(tensor.double_val) for tensor in found] == [[n] for n in range(50)]


@pytest.mark.parametrize(
    ("method", "content", "compression", "code", "cause"),
    [
        ("Nothing", b"", None, Code.UNIMPLEMENTED, "has no method"),
        ("Predict", b"\xff", None, Code.INVALID_ARGUMENT, "not a valid PredictRequest"),
        ("Predict", b"\n\x05\xc3\xa9%\r\n", None, Code.INVALID_ARGUMENT, r"'é%\r\n' is not"),
        ("Predict", bytes(33 << 20), None, Code.RESOURCE_EXHAUSTED, "larger than 33,554,432"),
        ("Predict", bytes(33 << 20), grpc.Compression.Gzip, Code.RESOURCE_EXHAUSTED, "larger"),
    ],
    ids=["method", "bytes", "escapes", "size", "bomb"],
)
def test_a_refusal_names_its_cause(channel, method, content, compression, code, cause):
    with pytest.raises(grpc.RpcError) as refusal:
        channel.unary_unary(f"{SERVICE}/{method}")(content, compression=compression)
    assert (refusal.value.code(), cause in refusal.value.details()) == (code, True)


def test_a_key_stops_working_on_a_connection_that_has_used_it(roost, predict, toy_endpoint):
    key = roost.call("POST", f"{roost.url}/v1/keys", {"name": "over-grpc", "role": "caller"})
    for _ in range(3):
        assert predict(toy_endpoint, [[toys.ECHO, 1]], key["secret"]).result() == [1]
    roost.call("DELETE", f"{roost.url}/v1/keys/over-grpc")
    assert predict(toy_endpoint, [[toys.ECHO, 1]], key["secret"]).code() == Code.UNAUTHENTICATED


def test_a_deadline_ends_the_call_and_not_the_connection(predict, toy_endpoint):
    assert predict(toy_endpoint, [[toys.SLEEP, 0.3]], timeout=0.05).code() == Code.DEADLINE_EXCEEDED
    assert predict(toy_endpoint, [[toys.ECHO, 2]]).result() == [2]


def echoing(**options):
    async def echo(content, headers):
        return content

    async def slowly(content, headers):
        await asyncio.sleep(0.3)
        return content

    async def thrice(content, headers):
        for _ in range(3):
            yield content

    dispatcher = SimpleNamespace(options=Options(**options), dispatch=None, admit=None)
    methods = {"Echo": unary(echo), "Slowly": unary(slowly), "Thrice": thrice}
    return front.Front(dispatcher, {"test": methods}, 1 << 20)


class Peer:
    """h2's client, which raises at any breach of the protocol, joined to a connection."""

    def __init__(self, served, cut_bytes=1 << 20):
        self.client, self.cut_bytes = H2Connection(), cut_bytes
        self.events, self.written, self.is_closed = [], [], False
        self.connection = front.GuardedConnection(served)
        self.client.initiate_connection()
        self.connection.connection_made(self)

    def write(self, data):
        self.written.append(data)

    def is_closing(self):
        return self.is_closed

    def close(self):
        self.is_closed = True

    abort = close

    async def settle(self):
        while (data := self.client.data_to_send()) or self.written:
            for start in range(0, len(data), self.cut_bytes):
                self.connection.data_received(data[start : start + self.cut_bytes])
            for _ in range(4):
                await asyncio.sleep(0)
            written, self.written = self.written, []
            for event in self.client.receive_data(b"".join(written)):
                self.events.append(event)
                if isinstance(event, events.DataReceived):
                    self.client.acknowledge_received_data(len(event.data), event.stream_id)

    def open(self, method, *headers, **options):
        head = {":method": "POST", ":scheme": "http", ":authority": "roost", ":path": method}
        fields = [*head.items(), ("content-type", "application/grpc"), *headers]
        self.client.send_headers(
            number := self.client.get_next_available_stream_id(), fields, **options
        )
        return number

    def of(self, number, kind):
        return [e for e in self.events if isinstance(e, kind) and e.stream_id == number]

    def status(self, number):
        *_, last = self.of(number, events.ResponseReceived | events.TrailersReceived)
        return int(dict(last.headers)[b"grpc-status"])


@given(
    calls=st.lists(
        st.tuples(st.binary(max_size=300), st.sampled_from([0, 9, 9, 5000, 30_000])), max_size=6
    ),
    window=st.sampled_from([7, 100, 65_535]),
    cut_bytes=st.sampled_from([13, 1000, 1 << 20]),
    padding=st.none() | st.integers(0, 255),
    table_bytes=st.sampled_from([0, 100, 4096]),
)
def test_any_framing_gives_the_same_replies(calls, window, cut_bytes, padding, table_bytes):
    async def run():
        peer, sent = Peer(served := echoing(), cut_bytes), {}
        settings = {SettingCodes.INITIAL_WINDOW_SIZE: window}
        peer.client.update_settings(settings | {SettingCodes.HEADER_TABLE_SIZE: table_bytes})
        await peer.settle()
        peer.client.max_outbound_frame_size = http2.FIRST_FRAME_BYTES
        for content, filler_bytes in calls:
            times = 3 if len(content) % 2 else 1
            method, filler = "/test/Thrice" if times == 3 else "/test/Echo", "~" * filler_bytes
            weight = None if filler_bytes > 5000 else padding or None  # h2 cannot do both.
            number = peer.open(method, ("filler", filler), priority_weight=weight)
            framed = len(content).to_bytes(5) + content
            peer.client.send_data(number, framed[:3], pad_length=padding)
            peer.client.send_data(number, framed[3:], end_stream=True)
            sent[number] = framed * times
        await peer.settle()
        for number, expected in sent.items():
            assert b"".join(each.data for each in peer.of(number, events.DataReceived)) == expected
            assert peer.status(number) == 0
        assert (served.open_calls, served.received_bytes) == (0, 0)

    asyncio.run(run())


@given(st.lists(st.tuples(st.integers(0, 10), st.integers(0, 63), st.integers(0, 5), st.binary())))
def test_no_frames_raise_or_leave_anything_behind(frames):
    async def run():
        peer = Peer(served := echoing())
        peer.open("/test/Echo")
        await peer.settle()
        for kind, flags, number, payload in frames:
            header = len(payload).to_bytes(3) + bytes([kind, flags]) + number.to_bytes(4)
            peer.connection.data_received(header + payload)
        peer.connection.connection_lost(None)
        assert (served.open_calls, served.received_bytes, served.connections) == (0, 0, set())

    asyncio.run(run())


def test_open_calls_slow_senders_idle_connections_and_heads_have_limits(monkeypatch):
    async def run():
        peer = Peer(echoing(grpc_max_streams=3))
        numbers = [peer.open("/test/Echo") for _ in range(3)]
        await peer.settle()
        assert peer.status(numbers[2]) == Code.RESOURCE_EXHAUSTED.value[0]
        await asyncio.sleep(0.05)
        await peer.settle()
        assert peer.status(numbers[0]) == Code.DEADLINE_EXCEEDED.value[0]
        async with asyncio.timeout(10):
            while not peer.is_closed:
                await asyncio.sleep(0.05)

        (peer := Peer(echoing())).open("/test/Echo", ("filler", "~" * guarded.MAX_HEAD_BYTES))
        await peer.settle()
        assert peer.is_closed
        assert peer.events[-1].additional_data == b"The headers are too large."

    monkeypatch.setattr(front, "MAX_OPEN_CALLS", 2)
    monkeypatch.setattr(watchdog, "PATIENCE_S", 0.01)
    asyncio.run(run())


def test_messages_that_are_part_way_in_have_a_limit_together(monkeypatch):
    async def run():
        peer = Peer(echoing(grpc_max_bytes=100))
        numbers = [peer.open("/test/Echo") for _ in range(2)]
        for number in numbers:
            peer.client.send_data(number, (100).to_bytes(5) + bytes(80))
        await peer.settle()
        assert not peer.of(numbers[0], events.ResponseReceived)
        assert peer.status(numbers[1]) == Code.RESOURCE_EXHAUSTED.value[0]

    monkeypatch.setattr(front, "MAX_RECEIVING_BYTES", 50)
    asyncio.run(run())


def test_a_client_is_verified_and_its_open_call_outlasts_a_stop(tmp_path):
    tls.issue(tmp_path, "127.0.0.1")
    pem = (tmp_path / "grpc.pem").read_text()
    address, identity = f"127.0.0.1:{free_port()}", [pem.encode()] * 2

    def ask(*credentials):
        secured = grpc.ssl_channel_credentials(pem.encode(), *credentials)
        with grpc.secure_channel(address, secured, DIRECT) as opened:
            call = opened.unary_unary("/test/Slowly").future(b"hen")
            return call.exception().code() if call.exception() else call.result()

    async def run():
        served = echoing(grpc_addresses=[address])
        served.start(Tls(pem, pem, pem, True).context())
        assert await asyncio.to_thread(ask) == Code.UNAVAILABLE
        asking = asyncio.create_task(asyncio.to_thread(ask, *identity))
        while not (served.open_calls or asking.done()):
            await asyncio.sleep(0.01)
        await served.stop(0, 10)
        assert await asking == b"hen"

    asyncio.run(run())
