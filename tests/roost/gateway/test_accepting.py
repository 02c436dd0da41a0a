import asyncio
import socket
from contextlib import ExitStack

import uvloop

from roost.gateway.accepting import Acceptor


def test_a_burst_of_clients_is_taken_in_a_few_turns_of_the_loop():
    class Counted(asyncio.Protocol):
        def connection_made(self, transport):
            taken.append(transport)

    async def run():
        with socket.create_server(("127.0.0.1", 0)) as listener, ExitStack() as clients:
            acceptor = Acceptor(listener, Counted)
            for _ in range(200):
                clients.enter_context(socket.create_connection(listener.getsockname()))
            for _ in range(10):
                await asyncio.sleep(0)
            for closable in (acceptor, *taken):
                closable.close()

    taken = []
    uvloop.run(run())
    assert len(taken) == 200
