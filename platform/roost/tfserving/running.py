"""The life of `roost tfserving`: Roost's processes, in a home that lasts as long as they do."""

import os
import shutil
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import NamedTuple

from click import ClickException, echo
from django.db import Error as DatabaseError
from msgspec import json

from endpoints.background import Every
from endpoints.errors import ApiError
from roost import celery, up  # noqa: F401 (It is the app that imports are sent by.)
from roost.gateway.options import Options
from roost.home import Home, write_private
from roost.listeners import BACKLOG, address_of, listen
from roost.tfserving.config import ModelConfig
from roost.tfserving.watcher import Loading, Watcher

STEP_S = 0.1


class Polling(NamedTuple):
    """Seconds between looks. With none, there is only the first."""

    folders_s: float
    config_s: float


def _every(seconds: float) -> Callable[[], bool]:
    return Every(seconds) if seconds > 0 else lambda: False


class Models:
    """A watcher for each model that the configuration has had."""

    def __init__(
        self,
        read_config: Callable[[], Mapping[str, ModelConfig]],
        loading: Loading,
        polling: Polling,
    ) -> None:
        self._read_config = read_config
        self._loading = loading
        self._watchers: dict[str, Watcher] = {}
        self._folders_due, self._config_due = map(_every, polling)
        self._complaint = ""
        self.has_started = False
        """Whether every model has at some time had nothing left to load."""
        self._configure(read_config())

    def tend(self) -> None:
        try:
            if self._config_due():
                self._configure(self._read_config())
        except ClickException as error:
            self._complain(f"{error.message} The last good configuration stands.")
        polling = self._folders_due() and self.has_started
        for watcher in self._watchers.values():
            try:
                if polling:
                    watcher.poll()
                watcher.advance()
            except (ApiError, DatabaseError) as error:  # One model must not stop the others.
                self._complain(str(error))
        self.has_started |= all(watcher.is_settled for watcher in self._watchers.values())

    def _configure(self, configs: Mapping[str, ModelConfig]) -> None:
        for name in configs.keys() - self._watchers.keys():
            self._watchers[name] = Watcher(name, self._loading)
        for name, watcher in self._watchers.items():
            if watcher.config != configs.get(name):
                watcher.config = configs.get(name)
                watcher.poll()

    def _complain(self, text: str) -> None:
        if text != self._complaint:
            self._complaint = text
            echo(text, err=True)


def run(
    home: Home, host: str, rest: socket.socket, options: Options, watch: Callable[[], Models]
) -> None:
    with up.running(home) as stack:
        _empty(home, stack)
        secure = stack.enter_context(listen("127.0.0.1", 0, ""))
        services = up.start_back_end(stack)
        models = watch()

        def tend() -> None:
            time.sleep(STEP_S)
            models.tend()
            for service in services:
                service.keep_alive()

        # As with TF Serving, a client that can connect finds the first versions loaded.
        while not models.has_started:
            tend()
        rest.listen(BACKLOG)
        write_private(
            home.url, f"http://{(address := address_of(rest, host, '127.0.0.1'))}".encode()
        )
        os.environ["ROOST_GATEWAY_OPTIONS"] = json.encode(options).decode()
        services.append(up.start_gateway(stack, rest, secure, ""))
        up.wait_until_ready(address, services)
        for grpc_address in options.grpc_addresses:
            echo(f"Running gRPC ModelServer at {grpc_address}")
        echo(f"Roost is ready at http://{address}")
        echo(f"Its home is {home.root}")
        while True:
            tend()


def _empty(home: Home, stack: ExitStack) -> None:
    """The folders are the only truth, so nothing is kept from one run to the next."""

    def empty() -> None:
        for path in home.root.iterdir():
            if path.name != "lock":
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    empty()
    home.prepare()
    stack.callback(empty)
