"""What a key may do. The gateway and control both decide with this."""

import hashlib
from dataclasses import dataclass
from enum import StrEnum

from endpoints.errors import ApiError, Code


class Role(StrEnum):
    ADMIN = "admin"
    VIEWER = "viewer"
    CALLER = "caller"
    UPLOADER = "uploader"
    """Only a pass has this, and only for the command's bucket."""


ROLES = (Role.ADMIN, Role.VIEWER, Role.CALLER)
"""Of keys and users."""


class Action(StrEnum):
    PREDICT = "predict"
    GET_ENDPOINT = "look up"
    READ = "read"
    UPLOAD = "upload"
    ADMINISTER = "administer"


_ACTIONS = {
    Role.ADMIN: set(Action),
    Role.VIEWER: {Action.READ, Action.GET_ENDPOINT},
    # Google's SDK fetches an endpoint before its first prediction.
    Role.CALLER: {Action.PREDICT, Action.GET_ENDPOINT},
    Role.UPLOADER: {Action.UPLOAD},
}


@dataclass(frozen=True, slots=True)
class Grant:
    role: Role
    project: str = ""
    """Empty for every project."""
    endpoints: frozenset[str] = frozenset()
    """Ids within the project. Empty for all of it."""
    holder: str = ""
    """Such as "key admin" or "user ana"."""
    rate_limit: int = 0
    """Predictions a second, or 0 for any number."""

    @property
    def any_endpoint(self) -> str | None:
        """To authorise a list by. One that is scoped to endpoints may list, and sees only those."""
        return min(self.endpoints, default=None)


def authorise(
    grant: Grant | None, action: Action, project: str | None = None, endpoint: str | None = None
) -> None:
    """Raise unless the grant covers an endpoint, or else a project, or else the installation."""
    if grant is None:
        message = "Send a valid key, in the header `Authorization: Bearer KEY`."
        raise ApiError(Code.UNAUTHENTICATED, message)
    if action not in _ACTIONS[grant.role]:
        raise ApiError(Code.PERMISSION_DENIED, f"The role {grant.role} may not {action} this.")
    if (grant.project and project != grant.project) or (
        grant.endpoints and endpoint not in grant.endpoints
    ):
        raise ApiError(Code.PERMISSION_DENIED, "This is outside the key's scope.")


def key_digest(credentials: bytes) -> str:
    """What is stored of a key, given alone or as a bearer token.

    Keys are long and random, so a slow hash would add nothing.
    """
    scheme, _, token = credentials.partition(b" ")
    return hashlib.sha256(token.strip() if scheme.lower() == b"bearer" else credentials).hexdigest()
