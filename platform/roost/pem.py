"""Gives `ssl` its certificates and keys. `tls.py` makes them, and is slow to import."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile


@contextmanager
def as_file(*texts: str) -> Iterator[Path]:
    """`ssl` reads a key only from a file. This one is private, and lasts for the block."""
    with NamedTemporaryFile("w") as file:
        print(*texts, sep="\n", file=file, flush=True)
        yield Path(file.name)


def server_context(certificate: Path, key: Path) -> ssl.SSLContext:
    """Raises OSError unless they are a pair."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key, password="")  # Else OpenSSL may prompt for one.
    return context
