"""What crosses between hosts, as a tap on the connection sees it."""

import asyncio
import queue
import socket
import ssl
import threading
from contextlib import asynccontextmanager, closing, suppress
from tempfile import TemporaryDirectory

import pytest
import uvicorn
import uvloop

from endpoints.errors import ApiError
from roost import control, tls
from roost.gateway import doors, relay
from roost.listeners import Peer
from workers import knocking
from workers.link import HELLO, REPLY, REQUEST, Link, hand_over
from workers.node.door import Door
from workers.replica.listening import Listener

TOKEN, KEY, ROWS = "the-door-token", b"the-admin-key", b"the-rows" * 50_000
DOOR_KEY, OTHER_KEY = ("".join(tls.throwaway("Roost worker")) for _ in range(2))


def run(test):
    uvloop.run(asyncio.wait_for(test(), 20))


@asynccontextmanager
async def tapped(listener):
    """An address that leads to a listener, and the bytes that have gone each way."""
    up, down = bytearray(), bytearray()

    async def copy(reader, writer, seen):
        with suppress(OSError, RuntimeError), closing(writer):
            while data := await reader.read(1 << 16):
                seen += data
                writer.write(data)

    async def join(reader, writer):
        their_reader, their_writer = await asyncio.open_connection(*listener.getsockname())
        await asyncio.gather(copy(reader, their_writer, up), copy(their_reader, writer, down))

    with closing(await asyncio.start_server(join, "127.0.0.1", 0)) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}", up, down


class Echo(Link):
    def __init__(self, replica):
        super().__init__()
        self.replica = replica

    def connection_made(self, transport):
        super().connection_made(transport)
        self.replica.greet(self)

    def connection_lost(self, exc):
        self.replica.forget(self)

    def frame_received(self, kind, stream, code, head, body):
        self.queue(REPLY, stream, 200, b"", body)
        self.flush()


class Caller(Link):
    """It asks once it is greeted. Its reply is None if it is turned away."""

    def __init__(self):
        super().__init__()
        self.reply = asyncio.get_running_loop().create_future()

    def frame_received(self, kind, stream, code, head, body):
        if kind == HELLO:
            self.queue(REQUEST, 0, 0, b"", ROWS)
            self.flush()
        else:
            self.reply.set_result(body)
            self.transport.close()

    def connection_lost(self, exc):
        if not self.reply.done():
            self.reply.set_result(None)


@pytest.fixture(scope="module")
def door():
    """Its listener, and the connections that it has let in."""
    listener, admitted = socket.create_server(("127.0.0.1", 0)), queue.Queue()
    Door(listener, TOKEN, lambda _, connection: admitted.put(connection)).start()
    return listener, admitted


@asynccontextmanager
async def replica_behind(door):
    """A function that hands the next connection to a replica, and what that has reported."""
    with TemporaryDirectory() as folder:
        reports, ready, address = asyncio.Queue(), asyncio.Event(), f"{folder}/replica"
        knocking.key_file(address).write_text(DOOR_KEY)
        replica = Listener(reports.put_nowait)
        serving = asyncio.create_task(replica.listen(address, lambda: Echo(replica), ready.set))
        await ready.wait()

        async def let_in():
            hand_over(await asyncio.to_thread(door[1].get, timeout=10), address)

        yield let_in, reports
        serving.cancel()


def test_a_link_shows_neither_token_nor_rows_and_its_line_opens_nothing_again(door):
    async def test():
        async with replica_behind(door) as (let_in, reports), tapped(door[0]) as (at, up, down):
            link = await doors.Door(Peer(at, DOOR_KEY), TOKEN).knock(7, Caller)
            await let_in()
            assert await link.reply == ROWS
            assert (await reports.get()).links == 1
        assert min(len(up), len(down)) > len(ROWS)
        assert all(secret not in up + down for secret in (TOKEN.encode(), ROWS[:16]))
        for line in (up[: knocking.LINE_BYTES], f"{TOKEN} 7\n".encode()):
            reader, writer = await asyncio.open_connection(*door[0].getsockname())
            with closing(writer):
                writer.write(line)
                assert len(await reader.read()) == knocking.CHALLENGE_BYTES
        assert door[1].empty()

    run(test)


def test_a_wrong_token_or_door_key_gets_no_link(door):
    async def test():
        async with replica_behind(door) as (let_in, reports), tapped(door[0]) as (at, _, _):
            link = await doors.Door(Peer(at, DOOR_KEY), "wrong").knock(7, Caller)
            assert await link.reply is None
            assert door[1].empty()
            link = await doors.Door(Peer(at, OTHER_KEY), TOKEN).knock(7, Caller)
            await let_in()
            assert await link.reply is None
            assert (await reports.get()).links == 1

    run(test)


def test_a_replica_greets_nobody_who_lacks_the_door_key(door):
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE

    async def test():
        async with replica_behind(door) as (let_in, _), tapped(door[0]) as (at, _, _):
            keyless = doors.Door(Peer(at, ""), TOKEN)
            keyless._tls = trusting
            link = await keyless.knock(7, Caller)
            await let_in()
            assert await link.reply is None

    run(test)


def test_a_link_can_be_given_up_while_its_replica_starts(door):
    async def test():
        async with replica_behind(door) as (let_in, reports), tapped(door[0]) as (at, _, _):
            for handed, pause_s in enumerate((None, 0.05), 1):
                link = await doors.Door(Peer(at, DOOR_KEY), TOKEN).knock(7, Caller)
                if pause_s:
                    await asyncio.sleep(pause_s)
                link.transport.close()
                assert await link.reply is None
                await let_in()
                assert (await reports.get()).links == handed

    run(test)


def test_only_the_control_with_the_known_certificate_is_sent_a_key(monkeypatch):
    monkeypatch.setattr(relay, "RESTART_S", 0.5)
    heard = []

    async def application(scope, receive, send):
        heard.append(dict(scope["headers"])[b"authorization"])
        await receive()
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"the-secret"})

    config = uvicorn.Config(application, lifespan="off", ws="none", log_config=None)
    certificate, server = control._encrypt(config), uvicorn.Server(config)
    headers = {b"host": b"control", b"authorization": KEY, b"content-length": b"16"}

    async def test():
        async with tapped(listener) as (at, up, down):
            (gateway := relay.Relay()).use([Peer(at, certificate)])
            assert await gateway.ask("POST", "/", headers, ROWS[:16]) == (200, b"the-secret")
            gateway.use([Peer(at, tls.throwaway("Roost control")[0]), Peer(at, "")])
            with pytest.raises(ApiError, match="not answering"):
                await gateway.ask("POST", "/", headers, ROWS[:16])
        assert heard == [KEY]
        assert all(secret not in up + down for secret in (KEY, ROWS[:16], b"the-secret"))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            while not server.started:
                thread.join(0.01)
                assert thread.is_alive()
            run(test)
        finally:
            server.should_exit = True
            thread.join()
