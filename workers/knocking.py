"""How a gateway and a worker on different hosts know each other, and keep their links private.

The door sends a challenge, and the gateway's line answers it, so that the token never crosses and
a line that was overheard opens nothing. Then the gateway and the replica speak TLS, in which both
must hold the worker's door key, so that taking over the connection gains nothing either.
"""

import hmac
import ssl
from pathlib import Path

CHALLENGE_BYTES = 16
LINE_BYTES = 128
"""The most that a door reads. A line is padded to it, so that what follows is the replica's."""


def proof(token: str, challenge: bytes, wanted: bytes) -> bytes:
    """What is said in place of the token."""
    return hmac.digest(token.encode(), challenge + wanted, "sha256").hex().encode()


def answer(token: str, challenge: bytes, wanted: bytes) -> bytes:
    return (proof(token, challenge, wanted) + b" " + wanted).ljust(LINE_BYTES - 1) + b"\n"


def key_file(address: str) -> Path:
    """Where the replica at an address finds the door key."""
    return Path(f"{address}.pem")


def context(key: Path, is_replica: bool) -> ssl.SSLContext:
    """It shows the certificate in that file, and trusts no other."""
    made = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if is_replica else ssl.PROTOCOL_TLS_CLIENT)
    made.minimum_version = ssl.TLSVersion.TLSv1_3
    made.check_hostname, made.verify_mode = False, ssl.CERT_REQUIRED
    made.load_cert_chain(key)
    made.load_verify_locations(key)
    return made
