"""Pipelining, disconnects, slow senders and overload, through both fronts."""

import asyncio
import gzip
import random
import resource
import time
from collections import Counter
from contextlib import ExitStack

import pytest
import uvicorn
import uvloop
from uvicorn.server import ServerState

from roost.gateway import guarded, watchdog
from roost.gateway.pools import MAX_CALLS_PER_REPLICA
from tests.support import toys
from tests.support.wire import Wire

both_fronts = pytest.mark.parametrize("chunked", [False, True], ids=["quick", "general"])


@pytest.mark.parametrize("seed", range(6))
def test_replies_keep_their_order_however_requests_are_cut_and_mixed(roost, toy_endpoint, seed):
    chance = random.Random(seed)
    with Wire(roost) as wire:
        numbers = [chance.randrange(30) / 1000 for _ in range(12)]
        for number in numbers:
            data = wire.request(toy_endpoint, [[toys.SLEEP, number]], chunked=chance.random() < 0.3)
            cut = chance.choice([0, chance.randrange(len(data)), len(data) - 3])
            for piece in (data[:cut], data[cut:]):
                wire.send(piece)
                time.sleep(chance.choice([0, 0, 0.005, 0.05]))
        assert [wire.predictions()[0] for _ in numbers] == numbers


@both_fronts
def test_a_request_sent_byte_by_byte(roost, toy_endpoint, chunked):
    with Wire(roost) as wire:
        for byte in wire.request(toy_endpoint, [[toys.ECHO, 4]], chunked=chunked):
            wire.send(bytes([byte]))
            time.sleep(0.001)
        assert wire.predictions() == [4]


@both_fronts
@pytest.mark.parametrize("how", ["disconnect", "deadline"])
def test_abandoned_work_is_skipped(roost, toy_endpoint, chunked, how):
    (before,) = roost.predict(toy_endpoint, [[toys.COUNT, 0]])
    headers = ["X-Server-Timeout: 0.1"] if how == "deadline" else []
    with Wire(roost) as blocker, ExitStack() as stack:
        blocker.send(blocker.request(toy_endpoint, [[toys.SLEEP, 1]]))
        time.sleep(0.1)
        wires = [stack.enter_context(Wire(roost)) for _ in range(20)]
        for wire in wires:
            wire.send(wire.request(toy_endpoint, [[toys.SLEEP, 1]], *headers, chunked=chunked))
        time.sleep(0.1)
        if how == "deadline":
            assert {wire.reply()[0] for wire in wires} == {504}
        stack.close()
        blocker.predictions()
    assert roost.predict(toy_endpoint, [[toys.COUNT, 0]]) == [before + 2]


def test_a_full_queue_refuses_and_others_go_on(roost, toy_endpoint, classifier_endpoint):
    _, ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(4096, ceiling), ceiling))
    with ExitStack() as stack:
        wires = [stack.enter_context(Wire(roost)) for _ in range(MAX_CALLS_PER_REPLICA + 30)]
        wires[0].send(wires[0].request(toy_endpoint, [[toys.SLEEP, 2]]))
        time.sleep(0.1)
        for number, wire in enumerate(wires[1:]):
            wire.send(wire.request(toy_endpoint, [[toys.ECHO, 1]], chunked=number % 2))
        assert roost.predict(classifier_endpoint, [[1, 2, 3]])
        replies = [wire.reply() for wire in wires]
    found = Counter((status, headers["retry-after"]) for status, headers, _ in replies)
    assert found == {(200, None): MAX_CALLS_PER_REPLICA, (429, "1"): 30}


def test_expect_continue_and_connection_close(roost, toy_endpoint):
    with Wire(roost) as wire:
        data = wire.request(toy_endpoint, [[toys.ECHO, 1]], "Expect: 100-continue")
        head, end, body = data.partition(b"\r\n\r\n")
        wire.send(head + end)
        assert wire.reply()[0] == 100
        wire.send(body)
        assert wire.predictions() == [1]
        wire.send(wire.request(toy_endpoint, [[toys.ECHO, 2]], "Connection: close"))
        assert wire.predictions() == [2]
        assert wire.is_closed()


@pytest.mark.parametrize(
    "header", ["Content-Length: 1", "Transfer-Encoding: chunked", "Bad Name: 1", "A: 1\nB: 2"]
)
def test_an_ambiguous_head_is_refused(roost, toy_endpoint, header):
    with Wire(roost) as wire:
        wire.send(wire.request(toy_endpoint, [[toys.ECHO, 1]], header))
        assert wire.reply()[0] == 400


def test_an_offer_of_http2_is_passed_over(roost, toy_endpoint):
    with Wire(roost) as wire:
        offer = "Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAMAAABk"
        wire.send(wire.request(toy_endpoint, [[toys.ECHO, 1]], *offer))
        assert wire.predictions() == [1]


def test_control_gets_a_chunked_and_gzipped_body_whole(roost):
    reply = roost.http.patch(
        f"endpoints/{roost.create_endpoint()}?updateMask=description",
        content=iter([gzip.compress(b'{"description": "whole"}')]),
        headers={"Content-Encoding": "gzip"},
    )
    assert reply.json()["description"] == "whole"


def test_a_head_has_a_size_limit(roost):
    with Wire(roost) as wire:
        wire.send(b"GET /healthz HTTP/1.1\r\nX: " + b"a" * guarded.MAX_HEAD_BYTES)
        assert wire.reply()[0] == 431


@pytest.mark.parametrize(
    ("sent", "connections", "expected"),
    [
        (b"POST / HTTP/1.1\r\nHo", 9, b"HTTP/1.1 408"),
        (b"POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\n1", 9, b"HTTP/1.1 408"),
        (b"", 9, b""),
        (b"", 0, b"HTTP/1.1 503"),
    ],
)
def test_slow_idle_and_surplus_clients_are_dropped(monkeypatch, sent, connections, expected):
    monkeypatch.setattr(watchdog, "PATIENCE_S", 0.01)
    monkeypatch.setattr(guarded, "MAX_CONNECTIONS", connections)

    async def app(scope, receive, send):
        while (await receive())["type"] != "http.disconnect":
            pass

    async def exchange():
        config = uvicorn.Config(app, log_config=None, ws="none")
        options = {"config": config, "server_state": ServerState(), "app_state": {}}
        loop = asyncio.get_running_loop()
        async with await loop.create_server(
            lambda: guarded.GuardedProtocol(**options), "127.0.0.1", 0
        ) as server:
            reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
            writer.write(sent)
            received = await asyncio.wait_for(reader.read(), 10)
            writer.close()
            return received

    assert uvloop.run(exchange())[:12] == expected
