"""What the short dialects ask that the route table can answer, with no replica."""

from collections.abc import Iterable
from importlib.metadata import version
from typing import Any, NamedTuple

from endpoints.errors import ApiError, Code
from roost.gateway import directory
from roost.gateway.directory import Route
from roost.gateway.pools import Pool
from roost.gateway.targets import Target

Json = dict[str, Any]

OF_THE_SERVER: dict[str, Json] = {
    "/healthz": {"status": "alive"},
    "/": {"status": "alive"},  # For KServe's client.
    "/v2": {"name": "roost", "version": version("roost"), "extensions": ["binary_tensor_data"]},
    "/v2/health/live": {"live": True},
    "/v2/health/ready": {"ready": True},
}
"""By path. These need no key."""


class VersionStatus(NamedTuple):
    version: int
    state: str
    error: Code | None = None
    message: str = ""


def versions_of(route: Route, target: Target) -> list[VersionStatus]:
    """TF Serving's state of each version that the target names, newest first."""
    found = {
        int(number): VersionStatus(int(number), state, Code[code] if code else None, message)
        for number, (state, code, message) in route.row.version_states.items()
    }
    for deployed in sorted(route.row.deployed, key=lambda deployed: deployed.is_available):
        number = int(deployed.version_id)
        found[number] = VersionStatus(number, "AVAILABLE" if deployed.is_available else "LOADING")
    wanted = [each for number, each in found.items() if target.version in ("", str(number))]
    if not wanted:
        raise directory.missing(target)
    return sorted(wanted, key=lambda each: -each.version)


def model_status(route: Route, target: Target) -> Json:
    versions = versions_of(route, target)
    shown = [
        {
            "version": str(each.version),
            "state": each.state,
            "status": {
                "error_code": each.error.name if each.error else "OK",
                "error_message": each.message,
            },
        }
        for each in versions
    ]
    ready = any(each.state == "AVAILABLE" for each in versions)
    # KServe's client asks at the same path, and reads the last two.
    return {"model_version_status": shown, "name": target.endpoint_id, "ready": ready}


def model_ready(route: Route, target: Target) -> Json:
    pinned = target.version or target.label
    pools = [directory.pinned_by_version(route, target)] if pinned else route.by_percent
    if not (pools and all(map(_can_answer, pools))):
        raise ApiError(Code.UNAVAILABLE, f"Model {target.endpoint_id} is not ready.")
    return {"name": target.endpoint_id, "ready": True}


def _can_answer(pool: Pool) -> bool:
    """Now, or after waking."""
    return bool(pool.links or (pool.row.idle_s and pool.row.is_available))


OF_A_MODEL = {"tfserving.status": model_status, "oip.ready": model_ready}
"""By verb: those whose line in `VERBS` names no dialect."""


def repository_index(routes: Iterable[Route]) -> list[Json]:
    return [
        {
            "name": route.row.endpoint_id,
            "version": deployed.version_id,
            "state": "READY" if deployed.is_available else "UNAVAILABLE",
        }
        for route in routes
        for deployed in route.row.deployed
    ]


def openai_models(routes: Iterable[Route]) -> Json:
    models = [
        {"id": row.endpoint_id, "object": "model", "created": row.created, "owned_by": row.project}
        for row in (route.row for route in routes if route.by_percent)
    ]
    return {"object": "list", "data": models}
