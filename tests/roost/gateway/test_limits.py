"""The gateway's limits, in this process, with each lowered where its real size is costly."""

import asyncio
import gzip
import tracemalloc
import zlib
from unittest.mock import Mock

import pytest

from endpoints.errors import ApiError
from endpoints.policies.rollouts import Rules
from roost.gateway import bodies, guarded, mirrors, passing, pools, relay, watchdog, watches
from roost.gateway.http import JSON, Ticket
from roost.gateway.routes import RolloutRow
from roost.gateway.targets import Target
from roost.listeners import Peer
from tests.support.gateway import ENDPOINT, KEY, gateway_here, request

CHUNKED, GZIP = b"Transfer-Encoding: chunked", b"Content-Encoding: gzip"
both_fronts = pytest.mark.parametrize("quick", [True, False], ids=["quick", "general"])


@pytest.fixture
def gateway():
    with gateway_here() as found:
        yield found


def in_reads(data, size=1 << 14):
    return [data[at : at + size] for at in range(0, len(data), size)]


@pytest.mark.parametrize("read_bytes", [1 << 14, 1 << 18])
@pytest.mark.parametrize(
    ("ending", "most"),
    [(":predict", guarded.MAX_HEAD_BYTES), ("/invoke", passing.MAX_INVOKE_HEAD_BYTES)],
)
def test_a_head_is_limited_however_it_comes(gateway, ending, most, read_bytes):
    for size, status in [(most - 200, 200), (most, 431)]:
        data = request(b"{}", KEY, b"X: " + b"a" * size, path=f"/v1/{ENDPOINT}{ending}")
        assert gateway.connect().send(*in_reads(data, read_bytes)).statuses() == [status]


@pytest.mark.parametrize("opening", [b"0\r\nX: ", b"0\r\n" + b"X: a\r\n" * 9000 + b"X: ", b"1;"])
def test_trailers_and_extensions_cannot_go_on_for_ever(gateway, opening):
    client = gateway.connect().send(request(b"", CHUNKED, path="/v1/keys"))
    client.send(*in_reads(opening + b"a" * guarded.MAX_HEAD_BYTES))
    assert (client.statuses(), client.transport.closed) == ([431], True)


def test_a_trailer_is_not_a_header(gateway):
    data = request(b"2\r\n{}\r\n0\r\n%s\r\n\r\n" % KEY, CHUNKED)
    assert gateway.connect().send(data).statuses() == [401]


def test_only_so_many_requests_wait_on_a_connection(gateway):
    most, data = guarded.MAX_PIPELINED, request(b"{}", KEY)
    assert gateway.connect().send(data * (1 + most)).statuses() == [200] * (1 + most)
    assert gateway.connect().send(data * (2 + most)).transport.closed


def test_a_client_that_leaves_cancels_the_call_ahead_of_those_it_pipelined(gateway):
    gateway.replica.is_stuck = True
    gateway.connect().send(request(b"{}", KEY) * 2).close()
    assert gateway.pool.load.statuses == {499: 1}


def test_bad_bytes_are_not_answered_in_place_of_an_earlier_request(gateway):
    gateway.replica.is_stuck = True
    client = gateway.connect().send(request(b"{}", KEY), b"nonsense\r\n")
    assert (client.statuses(), client.transport.closed) == ([], True)


@both_fronts
@pytest.mark.parametrize(("a_period", "statuses"), [(4095, [408]), (4096, [200])])
def test_a_body_must_keep_coming(gateway, quick, a_period, statuses):
    head, body = request(bytes(4 * a_period), KEY).split(b"\r\n\r\n")
    client = gateway.connect(quick).send(head + b"\r\n\r\n")
    for piece in [b"", *in_reads(body, a_period)]:
        client.send(*[piece] * bool(piece)).let_a_period_pass()
    assert client.statuses() == statuses


def test_an_idle_connection_lasts_eleven_minutes(gateway):
    client, seconds = gateway.connect(), 0
    while not client.transport.closed and seconds < 3600:
        client.let_a_period_pass()
        seconds += watchdog.PATIENCE_S
    assert seconds == 11 * 60


@pytest.mark.parametrize("path", [f"/v1/{ENDPOINT}:predict", "/v1/embeddings", "/v1/keys"])
@pytest.mark.parametrize(("encoding", "pack"), [(b"gzip", gzip), (b"deflate", zlib)])
def test_a_bomb_is_stopped_before_it_is_inflated(gateway, path, encoding, pack):
    bomb = pack.compress(bytes(1 << 24)) * 16
    data = request(bomb, KEY, b"Content-Encoding: " + encoding, path=path)
    tracemalloc.start()
    try:
        assert gateway.connect().send(data).statuses() == [413]
        assert tracemalloc.get_traced_memory()[1] < 1 << 24
    finally:
        tracemalloc.stop()


def test_the_body_of_a_call_to_control(gateway):
    for size, status in [(1 << 20, 200), ((1 << 20) + 1, 413)]:
        assert gateway.connect().send(request(bytes(size), path="/v1/keys")).statuses() == [status]


def test_an_upload_is_refused_by_its_length_or_its_key_unread(gateway):
    length = b"Content-Length: %d" % ((50 << 30) + 1)
    for key, status in [([KEY], 413), ([], 401)]:
        data = request(b"", length, *key, path="/upload/storage/v1/b/b/o")
        assert gateway.connect().send(data).statuses() == [status]


def test_bodies_that_are_part_way_in_share_a_room_and_strangers_have_their_own(monkeypatch):
    def half_sent(*key):
        return gateway.connect().send(request(bytes(1000), *key, path="/v1/embeddings")[:-1])

    monkeypatch.setattr(bodies, "MAX_RECEIVING_BYTES", 1500)
    with gateway_here(max_body_bytes=1000) as gateway:
        clients = [half_sent(), half_sent(), half_sent(KEY), half_sent(KEY)]
        assert [client.statuses() for client in clients] == [[], [429], [], [429]]
        clients[2].close()
        assert half_sent(KEY).statuses() == []


@both_fronts
def test_the_open_bytes_of_a_deployed_model(gateway, monkeypatch, quick):
    monkeypatch.setattr(pools, "MAX_OPEN_BYTES", 200)
    gateway.replica.is_stuck = True
    clients = [gateway.connect(quick).send(request(bytes(100), KEY)) for _ in range(3)]
    assert [client.statuses() for client in clients] == [[], [], [429]]


def test_the_wait_for_a_replica_when_none_is_starting(gateway, monkeypatch):
    gateway.pool.links.clear()
    client = gateway.connect().send(request(b"{}", KEY))
    gateway.run(seconds=0.05)
    assert client.statuses() == []
    monkeypatch.setattr(pools, "HOLD_S", 0.05)
    gateway.run(seconds=0.05)
    assert client.statuses() == [503]


def test_an_endpoints_timeout_caps_a_callers():
    with gateway_here(timeout_s=0) as gateway:
        gateway.replica.is_stuck = True
        client = gateway.connect().send(request(b"{}", KEY, b"X-Server-Timeout: 99"))
        gateway.run(seconds=0.05)
        assert client.statuses() == [504]


def test_a_request_id_is_kept_up_to_its_length(gateway):
    for size, is_kept in [(128, True), (129, False)]:
        client = gateway.connect().send(request(b"{}", KEY, b"X-Request-Id: " + b"a" * size))
        assert (b"a" * size in client.received) == is_kept


def test_the_request_log_passes_over_large_entries_and_floods(monkeypatch):
    monkeypatch.setattr(watches, "MAX_ENTRIES_A_SECOND", 3)
    monkeypatch.setattr("roost.gateway.limits.monotonic", lambda: 0)
    with gateway_here(log_rate=1) as gateway:
        sent = [bytes(watches.MAX_ENTRY_BYTES), b"1", b"2", b"3"]
        client = gateway.connect().send(*(request(body, KEY) for body in sent))
        assert client.statuses() == [200] * 4
        assert [entry.request for entry in gateway.dispatcher.take_seen()[-1]] == [b"1", b"2"]


def test_only_so_many_calls_are_open_to_control(monkeypatch, tmp_path_factory):
    async def run():
        async def answer(reader, writer):
            await reader.readuntil(b"\r\n\r\n")
            await released.wait()
            writer.write(b"HTTP/1.1 204 \r\n\r\n")
            writer.close()

        released, address = asyncio.Event(), str(tmp_path_factory.mktemp("c") / "s")
        (relayed := relay.Relay()).use([Peer(address, "")])
        async with await asyncio.start_unix_server(answer, address):
            first = asyncio.create_task(relayed.ask("GET", "/", {}, b""))
            await asyncio.sleep(0.05)
            with pytest.raises(ApiError) as refusal:
                await relayed.ask("GET", "/", {}, b"")
            released.set()
            assert (refusal.value.http_status, await first) == (503, (204, b""))

    monkeypatch.setattr(relay, "MAX_CONNECTIONS", 1)
    monkeypatch.setitem(relay._TIMEOUTS_S, "pool", 0.05)
    asyncio.run(run())


def test_a_rollout_compares_only_so_many_replies_of_only_such_a_size(gateway, monkeypatch):
    monkeypatch.setattr(mirrors, "MAX_REPLY_BYTES", 100)
    monkeypatch.setattr(mirrors, "predictions_in", Mock(return_value=[1]))
    candidate, row = Mock(open_calls=0, links=[]), RolloutRow(1, 0, "1", "2", Rules())
    for size, pairs in [(100, 25), (101, 0)]:
        reply = bytes(size)
        mirror = mirrors.Mirror(
            row, gateway.pool, candidate, lambda call, reply=reply: call.answer(200, JSON, reply)
        )
        ticket = Ticket(Target("e", "predict"), b"", [], 60)
        for _ in range(30):
            mirror.saw(
                Mock(pool=gateway.pool, ticket=ticket, seconds=0.1, has_streamed=False),
                200,
                JSON,
                reply,
                True,
            )
        mirrors.predictions_in.reset_mock()
        mirror.take()()
        assert mirrors.predictions_in.call_count == 2 * pairs
