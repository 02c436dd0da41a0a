"""Limits that need neither PyTorch nor Pillow to hold, so stand-ins take their places."""

import base64
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import util
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest

from workers import runtimes
from workers.errors import BadRequest


@pytest.fixture
def load(monkeypatch):
    """A copy of one module, which no other test sees."""

    def module(name):
        for library in ("PIL", "torch", "torch.nn.functional", "transformers"):
            monkeypatch.setitem(sys.modules, library, MagicMock())
        path = Path(runtimes.__file__).with_name("text") / f"{name}.py"
        spec = util.spec_from_file_location(name, path)
        spec.loader.exec_module(loaded := util.module_from_spec(spec))
        return loaded

    return module


@pytest.mark.parametrize("by_uri", [False, True])
def test_an_image_has_at_most_twenty_megabytes(load, tmp_path, by_uri):
    def open_image(size):
        (tmp_path / "a").write_bytes(content := bytes(size))
        given = "oss://p/a" if by_uri else base64.b64encode(content).decode()
        images.open_image(given, {"oss://p": tmp_path.as_uri()})

    images = load("images")
    images.Image.open.return_value = SimpleNamespace(width=1, height=1, size=(1, 1))
    open_image(20 << 20)
    assert len(images.Image.open.call_args.args[0].getvalue()) == 20 << 20
    with pytest.raises(BadRequest, match="at most 20 MB"):
        open_image((20 << 20) + 1)


def test_an_image_that_does_not_come_is_given_up(load):
    images = load("images")
    images.FETCH_TIMEOUT_S = 0.05
    with socket.create_server(("127.0.0.1", 0)) as silent:
        prefixes = {"oss://p": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        with pytest.raises(BadRequest, match="cannot be read"):
            images.open_image("oss://p/a", prefixes)


def test_an_image_that_trickles_in_is_given_up(load):
    def trickle():
        with suppress(OSError), server.accept()[0] as connection:
            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 300\r\n\r\n")
            for _ in range(300):
                time.sleep(0.01)
                connection.sendall(b"a")
            connection.recv(1000)

    images = load("images")
    images.FETCH_TIMEOUT_S = 0.2
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as threads:
        threads.submit(trickle)
        prefixes = {"oss://p": f"http://127.0.0.1:{server.getsockname()[1]}"}
        with pytest.raises(BadRequest, match="cannot be read"):
            images.open_image("oss://p/a", prefixes)


@pytest.mark.parametrize(("tokens", "most"), [(10, 16), (4096, 8), (4097, 7), (40_000, 1)])
def test_only_so_many_generations_share_a_step_and_the_rest_wait(load, tokens, most):
    decoding, widths = load("decoding"), []

    class Decoder(decoding.Decoder):
        def _admit(self, sequence):
            self._running.append(SimpleNamespace(sequence=sequence))
            yield from ()

        def _advance(self):
            widths.append(len(self._running))
            self._running[0].sequence.has_ended = True

    decoder = Decoder(MagicMock())
    options = {"max_new_tokens": tokens - 1}
    decoder.waiting += [decoding.Sequence(np.zeros((1, 1)), options) for _ in range(20)]
    while decoder.is_busy:
        decoder.step()
    assert (max(widths), len(widths)) == (most, 20)
