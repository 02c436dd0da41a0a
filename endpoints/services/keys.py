"""Keys. Only a digest is kept, so a key is shown once."""

import secrets
import time
from collections.abc import Sequence
from typing import Any

from endpoints.errors import ApiError, Code, failed_precondition, invalid, not_found
from endpoints.models import Key, Secret
from endpoints.names import DEFAULT_PROJECT
from endpoints.policies import passes
from endpoints.policies.access import Grant, Role, key_digest
from endpoints.services import audit, revisions

MAX_KEYS = 10_000
FIRST_KEY = "admin"


def new_secret() -> str:
    return f"roost_{secrets.token_urlsafe(32)}"


def signing_secret() -> str:
    """For sessions and passes. A migration made it."""
    return Secret.objects.get(name="signing").value


def grant_of(credentials: bytes) -> Grant | None:
    if passes.MARK in credentials:
        return passes.read(credentials, signing_secret(), time.time())
    key = Key.objects.filter(digest=key_digest(credentials)).first()
    return key.grant if key else None


def issue_pass(grant: Grant, life_s: float) -> str:
    return passes.issue(grant, signing_secret(), time.time() + life_s)


def scope_of(role: str, project: str, endpoints: Sequence[str]) -> dict[str, Any]:
    if role == Role.ADMIN and (project or endpoints):
        raise invalid("An admin cannot be scoped: whoever deploys a model runs its code.")
    project = project or (DEFAULT_PROJECT if endpoints else "")
    return {"role": role, "project": project, "endpoints": list(endpoints)}


def create(
    name: str, role: str, project: str = "", endpoints: Sequence[str] = (), rate_limit: int = 0
) -> tuple[Key, str]:
    scope = scope_of(role, project, endpoints)
    secret = new_secret()
    with revisions.routing_change():
        if Key.objects.filter(name=name).exists():
            raise ApiError(Code.ALREADY_EXISTS, f"A key named {name} exists.")
        if Key.objects.count() >= MAX_KEYS:
            raise failed_precondition(f"There are {MAX_KEYS:,} keys already: delete some.")
        digest = key_digest(secret.encode())
        key = Key.objects.create(name=name, digest=digest, rate_limit=rate_limit, **scope)
        audit.record("CreateKey", f"keys/{name}", rate_limit=rate_limit, **scope)
    return key, secret


def set_rate_limit(name: str, rate_limit: int) -> Key:
    with revisions.routing_change():
        if not (key := Key.objects.filter(name=name).first()):
            raise not_found(f"Key {name}")
        key.rate_limit = rate_limit
        key.save()
        audit.record("UpdateKey", f"keys/{name}", rate_limit=rate_limit)
    return key


def delete(name: str) -> None:
    with revisions.routing_change():
        if not Key.objects.filter(name=name).delete()[0]:
            raise not_found(f"Key {name}")
        if not Key.objects.filter(role=Role.ADMIN).exists():
            raise failed_precondition("This is the last admin key: create another first.")
        audit.record("DeleteKey", f"keys/{name}")


def set_first_key(secret: str) -> None:
    with revisions.change():
        values = {"digest": key_digest(secret.encode()), "role": Role.ADMIN}
        Key.objects.filter(name=FIRST_KEY).delete()
        Key.objects.create(name=FIRST_KEY, **values)
        audit.record("CreateKey", f"keys/{FIRST_KEY}", role=Role.ADMIN)
