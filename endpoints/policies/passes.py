"""Passes: short-lived stand-ins for a key, by which the console's pages call the gateway."""

import base64
import hmac

from msgspec import json

from endpoints.policies.access import Grant

MARK = b"roost-pass."


def issue(grant: Grant, secret: str, expiry: float) -> str:
    claim = base64.urlsafe_b64encode(json.encode((grant, expiry)))
    return (MARK + claim + b"." + _signature(claim, secret)).decode()


def read(credentials: bytes, secret: str, now: float) -> Grant | None:
    claim, _, signature = credentials.partition(MARK)[2].partition(b".")
    if not (secret and claim and hmac.compare_digest(signature, _signature(claim, secret))):
        return None
    grant, expiry = json.decode(base64.urlsafe_b64decode(claim), type=tuple[Grant, float])
    return grant if now < expiry else None


def _signature(claim: bytes, secret: str) -> bytes:
    return hmac.new(secret.encode(), MARK + claim, "sha256").hexdigest().encode()
