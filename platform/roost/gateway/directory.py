"""From what a target names to its route, and to the deployed model that it pins."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from endpoints.errors import ApiError, Code, failed_precondition, invalid, not_found
from endpoints.names import DEFAULT_LOCATION, DEFAULT_PROJECT
from endpoints.policies.access import Action, Grant, authorise
from roost.gateway.pools import Pool
from roost.gateway.routes import EndpointRow
from roost.gateway.targets import Target
from roost.gateway.watches import Watch


class Route(NamedTuple):
    """An endpoint, as the gateway needs it."""

    row: EndpointRow
    pools: dict[str, Pool]
    by_percent: list[Pool]
    watch: Watch | None


class Directory:
    def __init__(self, all_public: bool) -> None:
        self._all_public = all_public
        self._routes: dict[str, Route] = {}
        self._by_id: dict[tuple[str, str], dict[str, Route]] = {}

    def add(self, route: Route) -> None:
        row = route.row
        self._routes[row.name] = route
        self._by_id.setdefault((row.project, row.endpoint_id), {})[row.location] = route

    def remove(self, row: EndpointRow) -> None:
        key = row.project, row.endpoint_id
        del self._routes[row.name], self._by_id[key][row.location]
        if not self._by_id[key]:
            del self._by_id[key]

    def find(self, target: Target, grant: Grant | None) -> Route:
        """Only a caller who could use an endpoint learns that it does not exist."""
        project = target.project or _project_of(grant)
        routes = [self._routes[target.name]] if target.name in self._routes else []
        if not target.name:
            shared = self._called(DEFAULT_PROJECT, target.endpoint_id)
            routes = self._called(project, target.endpoint_id) or [
                r for r in shared if r.row.public
            ]
        if not (routes[0].row.public if len(routes) == 1 else self._all_public and not target.name):
            action = (
                Action.PREDICT
                if target.name or target.http_method == "POST"
                else Action.GET_ENDPOINT
            )
            authorise(
                grant, action, routes[0].row.project if routes else project, target.endpoint_id
            )
        if not routes:
            raise missing(target)
        if len(routes) > 1:
            raise failed_precondition(f"Several locations have an endpoint {target.endpoint_id}.")
        return routes[0]

    def visible(self, grant: Grant | None) -> Iterator[Route]:
        """Those that the short dialects let this caller look up."""
        names = {
            name
            for project, name in self._by_id
            if project in (_project_of(grant), DEFAULT_PROJECT)
        }
        for name in sorted(names):
            with suppress(ApiError):
                yield self.find(Target(name, "", http_method="GET"), grant)

    def _called(self, project: str, endpoint_id: str) -> list[Route]:
        routes = self._by_id.get((project, endpoint_id), {})
        return [routes[DEFAULT_LOCATION]] if DEFAULT_LOCATION in routes else list(routes.values())


def _project_of(grant: Grant | None) -> str:
    return (grant and grant.project) or DEFAULT_PROJECT


def pinned_by_id(pools: Mapping[str, Pool], deployed_model_id: str) -> Pool:
    if deployed_model_id not in pools:
        raise not_found(f"Deployed model {deployed_model_id[:40]} of this endpoint")
    return pools[deployed_model_id]


def pinned_by_version(route: Route, target: Target) -> Pool:
    found = [
        deployed.deployed_model_id
        for deployed in route.row.deployed
        if deployed.version_id == target.version or target.label in deployed.aliases
    ]
    if len(found) > 1:
        raise failed_precondition(
            f"{len(found)} deployed models of {target.endpoint_id} have that version: name one in "
            "the header X-Vertex-AI-Deployed-Model-Id, with no version in the path."
        )
    if found:
        return route.pools[found[0]]
    if target.label and target.is_tfserving:
        raise invalid(f"Unrecognized servable version label: {target.label[:200]}")
    raise missing(target)


def missing(target: Target) -> ApiError:
    name, version = target.endpoint_id[:200], (target.version or target.label)[:200]
    if target.name:
        return not_found(f"Endpoint {target.name}")
    if not target.is_tfserving:
        return not_found(f"Version {version} of model {name}" if version else f"Model {name}")
    if target.verb.endswith(("status", "Status")):
        which = f"version {target.version}" if target.version else "any versions"
        return ApiError(Code.NOT_FOUND, f"Could not find {which} of model {name}")
    asked = f"Specific({name}, {target.version})" if target.version else f"Latest({name})"
    return ApiError(Code.NOT_FOUND, f"Servable not found for request: {asked}")


def without_traffic(target: Target) -> ApiError:
    if target.is_tfserving:
        return missing(target)
    if target.verb == "lindorm.infer":
        return failed_precondition(f"Model {target.endpoint_id} is not READY: see its status.")
    return failed_precondition(
        f"No deployed model takes traffic on {target.name or target.endpoint_id}."
    )
