"""The commands' HTTP client. It uses the standard library, which is the quickest to import."""

import functools
import json
import os
import re
import ssl
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException, HTTPSConnection, IncompleteRead
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import click

from endpoints.errors import Code
from endpoints.names import DEFAULT_LOCATION, DEFAULT_PROJECT, Parent
from roost.home import Home

Json = dict[str, Any]
DEFAULT_URL = "http://127.0.0.1:8080"
TIMEOUT_S = 3660  # Just past the longest that an endpoint may allow.
OUTAGE_S = 60
"""How long a wait for an operation bears with a server that is restarting."""
_LOOPBACK = ("127.0.0.1", "localhost", "::1")


class Failed(click.ClickException):
    """An operation ended in an error."""

    def __init__(self, cause: str, code: int) -> None:
        super().__init__(cause)
        self.status = Code.of_number(code).http_status


class Unreachable(click.ClickException):
    status = 503


class Refused(click.ClickException):
    def __init__(self, status: int, body: bytes) -> None:
        message = f"HTTP {status}: {body[:500].decode(errors='replace')}"
        with suppress(ValueError, LookupError, TypeError):
            error = json.loads(body)["error"]
            message = error if isinstance(error, str) else error["message"]
        if status == 401:
            message = "The server does not know this key. Set ROOST_TOKEN, or check ROOST_HOME."
        super().__init__(message)
        self.status = status


class Client:
    def __init__(
        self,
        parent: Parent,
        as_json: bool = False,
        url: str = "",
        token: str = "",
        ca_file: str = "",
    ) -> None:
        self.parent = parent
        self.as_json = as_json
        home = Home.from_environment()
        own_url = home.url.read_text() if home.url.exists() else DEFAULT_URL
        self.url = (url or os.environ.get("ROOST_URL") or own_url).rstrip("/")
        if not re.fullmatch(r"https?://([\w.-]+|\[[\da-fA-F:]+\])(:\d+)?(/.*)?", self.url):
            raise click.ClickException(f"ROOST_URL must look like {DEFAULT_URL}.")
        self._address = urlsplit(self.url)
        # This machine's admin key is never sent to another.
        self._local = self.url == own_url or self._address.hostname in _LOOPBACK
        self.token = token or os.environ.get("ROOST_TOKEN", "").strip()
        if not self.token and self._local and home.token.exists():
            self.token = home.token.read_text().strip()
        self.ca_file = ca_file or os.environ.get("ROOST_CA_FILE", "")
        if not self.ca_file and self._local and (authority := home.tls / "ca.pem").exists():
            self.ca_file = str(authority)

    def endpoint(self, name: str) -> str:
        return self.name("endpoints", name)

    def model(self, name: str) -> str:
        return self.name("models", name)

    def name(self, kind: str, name: str) -> str:
        return name if name.startswith("projects/") else f"{self.parent}/{kind}/{name}"

    def send(
        self,
        method: str,
        path: str,
        body: bytes | Iterable[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
        **query: Any,
    ) -> bytes:
        target = quote(path, safe="/:@") + (f"?{urlencode(query)}" if query else "")
        return b"".join(self.stream(method, target, body, headers))

    def stream(
        self,
        method: str,
        target: str,
        body: bytes | Iterable[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Iterator[bytes]:
        """The reply as it comes. The target is sent as it is spelled."""
        key = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        try:
            with closing(self._connect()) as connection:
                connection.request(
                    method, self._address.path + target, body, {**key, **(headers or {})}
                )
                if (response := connection.getresponse()).status >= 300:
                    raise Refused(response.status, response.read())
                while chunk := response.read1(1 << 20):
                    yield chunk
                if response.length:
                    raise IncompleteRead(b"", response.length)
        except ConnectionRefusedError:
            raise Unreachable(f"Nothing answers at {self.url}: run `roost up`.") from None
        except (OSError, HTTPException, ValueError) as error:
            raise Unreachable(f"The call to {self.url} failed: {error}") from None

    def _connect(self) -> HTTPConnection:
        if self._address.scheme == "http":
            return HTTPConnection(self._address.netloc, timeout=TIMEOUT_S)
        context = ssl.create_default_context()
        if self.ca_file:
            context.load_verify_locations(self.ca_file)
        return HTTPSConnection(self._address.netloc, timeout=TIMEOUT_S, context=context)

    def call(self, method: str, name: str, body: Json | None = None, **query: Any) -> Json:
        content = None if body is None else json.dumps(body).encode()
        headers = {"Content-Type": "application/json"}
        reply: Json = json.loads(self.send(method, f"/v1/{name}", content, headers, **query))
        return reply

    def find(self, name: str) -> Json | None:
        try:
            return self.call("GET", name)
        except Refused as refused:
            if refused.status == 404:
                return None
            raise

    def pages(self, name: str, key: str, **query: Any) -> Iterator[Json]:
        while True:
            page = self.call("GET", name, pageSize=1000, **query)
            yield from page[key]
            if "nextPageToken" not in page:
                return
            query["pageToken"] = page["nextPageToken"]

    def finish(self, operation: Json) -> Json:
        """Wait for an operation, and return its result."""
        try:
            while not operation["done"]:
                operation = self.patiently("POST", f"{operation['name']}:wait", {})
        except KeyboardInterrupt:
            self.call("POST", f"{operation['name']}:cancel", {})
            raise
        if "error" in operation:
            cause, _, details = operation["error"]["message"].partition("\n")
            if details:
                cause += f"\nFor the details: roost operations describe {operation['name']}"
            raise Failed(cause, operation["error"]["code"])
        response: Json = operation["response"]
        return response

    def patiently(self, method: str, name: str, body: Json | None = None) -> Json:
        """For a call that only asks how some work is going."""
        deadline = None
        while True:
            try:
                return self.call(method, name, body)
            except (Refused, Unreachable) as error:
                deadline = deadline or time.monotonic() + OUTAGE_S
                if error.status not in (500, 503) or time.monotonic() > deadline:
                    later = f"The work may still go on: {name.removesuffix(':wait')}"
                    raise click.ClickException(f"{error.message}\n{later}") from None
                time.sleep(0.5)


def with_client(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options that all client commands have, and a client."""

    @click.option("--project", envvar="ROOST_PROJECT", default=DEFAULT_PROJECT, show_default=True)
    @click.option(
        "--region",
        "--location",
        envvar="ROOST_LOCATION",
        default=DEFAULT_LOCATION,
        show_default=True,
    )
    @click.option("--json", "as_json", is_flag=True, help="Print JSON, for scripts.")
    @functools.wraps(command)
    def wrapper(project: str, region: str, as_json: bool, **options: Any) -> None:
        command(Client(Parent(project, region), as_json), **options)

    return wrapper
