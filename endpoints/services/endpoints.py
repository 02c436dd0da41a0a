"""Endpoints."""

from collections.abc import Mapping
from typing import Any

from endpoints.errors import ApiError, Code, failed_precondition, not_found
from endpoints.models import Endpoint, Operation
from endpoints.names import Parent
from endpoints.policies import traffic
from endpoints.resources import describe_endpoint
from endpoints.services import edits, operations, revisions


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
        endpoint, created = Endpoint.objects.get_or_create(
            **parent._asdict(), endpoint_id=endpoint_id, defaults=values
        )
        if not created:
            raise ApiError(Code.ALREADY_EXISTS, f"Endpoint {endpoint.name} exists.")
        response = describe_endpoint(endpoint)
        return begin(
            Operation.Kind.CREATE_ENDPOINT, endpoint, api_version, done=True, response=response
        )


def update(parent: Parent, endpoint_id: str, etag: str, values: Mapping[str, Any]) -> Endpoint:
    with revisions.routing_change():
        endpoint = find(parent, endpoint_id)
        edits.check_etag(endpoint, etag)
        traffic.check_split(values.get("traffic_split", {}), endpoint.serving_ids())
        edits.assign(endpoint, values)
    return endpoint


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
        return begin(Operation.Kind.DELETE_ENDPOINT, endpoint, api_version, done=True)
