"""Creating, changing and deleting endpoints."""

from collections.abc import Mapping
from typing import Any

from endpoints.errors import ApiError, Code, failed_precondition, invalid, not_found
from endpoints.models import Endpoint, Operation
from endpoints.names import Parent, parse_version_name
from endpoints.policies import traffic
from endpoints.resources import describe_endpoint
from endpoints.services import audit, edits, operations, revisions, versions


def find(parent: Parent, endpoint_id: str) -> Endpoint:
    endpoint = Endpoint.objects.filter(**parent._asdict(), endpoint_id=endpoint_id).first()
    if endpoint is None:
        raise not_found(f"Endpoint {parent}/endpoints/{endpoint_id}")
    return endpoint


def begin(kind: Operation.Kind, endpoint: Endpoint, api_version: str, **fields: Any) -> Operation:
    subject = f"endpoints/{endpoint.endpoint_id}"
    return operations.begin(kind, endpoint.parent, subject, api_version, **fields)


def create(
    parent: Parent, endpoint_id: str, api_version: str, values: Mapping[str, Any]
) -> Operation:
    traffic.check_split(values.get("traffic_split", {}), deployed=[])
    with revisions.routing_change():
        _check_follows(values.get("follows", ""))
        endpoint = add(parent, endpoint_id, values)
        response = describe_endpoint(endpoint)
        return begin(
            Operation.Kind.CREATE_ENDPOINT, endpoint, api_version, done=True, response=response
        )


def add(parent: Parent, endpoint_id: str, values: Mapping[str, Any]) -> Endpoint:
    """Like `create`, but with no operation. Call it inside a change."""
    endpoint, created = Endpoint.objects.get_or_create(
        **parent._asdict(), endpoint_id=endpoint_id, defaults=values
    )
    if not created:
        raise ApiError(Code.ALREADY_EXISTS, f"Endpoint {endpoint.name} exists.")
    audit.record("CreateEndpoint", endpoint.name, **values)
    return endpoint


def update(parent: Parent, endpoint_id: str, etag: str, values: Mapping[str, Any]) -> Endpoint:
    with revisions.routing_change():
        endpoint = find(parent, endpoint_id)
        edits.check_etag(endpoint, etag)
        traffic.check_split(values.get("traffic_split", {}), endpoint.serving_ids())
        _check_follows(values.get("follows", ""))
        before = {field: getattr(endpoint, field) for field in values}
        audit.record("UpdateEndpoint", endpoint.name, **values, before=before)
        if "traffic_split" in values:
            set_split(endpoint, values["traffic_split"])
        edits.assign(endpoint, {**values, "followed": None} if "follows" in values else values)
    return endpoint


def set_split(endpoint: Endpoint, split: traffic.Split) -> None:
    """If it moves any traffic, the split before is kept for an undo."""
    moves = traffic.shares(split) != traffic.shares(endpoint.traffic_split)
    earlier = {"previous_split": endpoint.traffic_split} if moves else {}
    edits.assign(endpoint, {"traffic_split": split, **earlier})


def _check_follows(name: str) -> None:
    if name:
        if ((alias := parse_version_name(name)).version or "").isdecimal():
            raise invalid("follows must name an alias: a version's number never moves.")
        versions.find(alias)


def delete(parent: Parent, endpoint_id: str, api_version: str) -> Operation:
    with revisions.routing_change():
        endpoint = find(parent, endpoint_id)
        if running := Operation.objects.filter(
            deployed_model__endpoint=endpoint, done=False
        ).first():
            raise failed_precondition(f"{running.name} is running: wait for it, or cancel it.")
        if endpoint.deployed_models.exists():
            raise failed_precondition(f"{endpoint.name} has deployed models: undeploy them first.")
        endpoint.delete()
        audit.record("DeleteEndpoint", endpoint.name)
        return begin(Operation.Kind.DELETE_ENDPOINT, endpoint, api_version, done=True)
