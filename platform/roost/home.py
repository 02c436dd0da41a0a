"""The home folder, which holds all of an installation's state."""

import hashlib
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_data_path

MAX_SOCKET_BASE = 50
"""Of the hundred or so bytes that the path of a socket may have, Roost adds up to fifty."""


@dataclass(frozen=True)
class Home:
    root: Path

    @classmethod
    def from_environment(cls) -> "Home":
        root = os.environ.get("ROOST_HOME") or user_data_path("roost")
        return cls(Path(root).expanduser().resolve())

    @property
    def token(self) -> Path:
        """The admin key, if Roost made it."""
        return self.root / "token"

    @property
    def url(self) -> Path:
        """Where `roost up` last listened."""
        return self.root / "url"

    @property
    def https_address(self) -> Path:
        """What the certificate was last issued for."""
        return self.tls / "address"

    @property
    def grpc_port(self) -> Path:
        return self.tls / "grpc-port"

    @property
    def database(self) -> Path:
        """Unless a setting names another."""
        return self.root / "roost.sqlite3"

    @property
    def artifacts(self) -> Path:
        """Unless a setting names another place."""
        return self.root / "artifacts"

    @property
    def scratch(self) -> Path:
        return self.root / "scratch"

    @property
    def broker(self) -> Path:
        return self.root / "broker"

    @property
    def tls(self) -> Path:
        return self.root / "tls"

    @property
    def sockets(self) -> Path:
        """Outside the home, whose path may be too long for a Unix socket."""
        tag = hashlib.sha256(os.fsencode(self.root)).hexdigest()[:12]
        base = tempfile.gettempdir()
        return Path(base if len(base) <= MAX_SOCKET_BASE else "/tmp", f"roost-{os.getuid()}-{tag}")

    def prepare(self) -> None:
        """The user may have made the home, open to others, so each part is private by itself."""
        parts = self.artifacts, self.root / "copies", self.scratch, self.broker, self.tls
        for folder in (self.root, self.sockets, *parts):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.database.touch(0o600)  # SQLite gives its other files the same mode.
        for part in (*parts, self.database):
            part.chmod(part.stat().st_mode & ~0o077)
        # Replicas trust whoever can reach their sockets, and anyone could have made this folder.
        found = self.sockets.lstat()
        if found.st_uid != os.getuid() or found.st_mode & 0o077:
            raise PermissionError(f"{self.sockets} is not private to this user: remove it")


def write_private(path: Path, content: bytes) -> None:
    """Replace a file in one step, readable by its owner alone."""
    with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    Path(file.name).replace(path)
