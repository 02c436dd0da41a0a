"""Deploying, resizing and undeploying. A call writes what is wanted; `advance` sees it through.

The order is always load, answer, route, and later unroute, drain, stop.
"""

from collections.abc import Mapping
from typing import Any

from django.utils import timezone

from endpoints.errors import ApiError, Code, failed_precondition, invalid, not_found
from endpoints.models import DeployedModel, Endpoint, Operation
from endpoints.names import Parent, VersionName, new_id
from endpoints.policies import traffic
from endpoints.policies.readiness import Health, replicas_are_up
from endpoints.resources import describe_deployed_model
from endpoints.services import edits, endpoints, operations, revisions, versions

MAX_DEPLOYED_MODELS = 100
State = DeployedModel.State
Kind = Operation.Kind


def deploy(
    parent: Parent,
    endpoint_id: str,
    api_version: str,
    *,
    version_name: VersionName,
    values: Mapping[str, Any],
    split: traffic.Split,
) -> Operation:
    with revisions.change():
        endpoint, version = endpoints.find(parent, endpoint_id), versions.find(version_name)
        defaults = {"deployed_model_id": new_id(), "display_name": version.model.display_name}
        deployed = DeployedModel(endpoint=endpoint, version=version, **{**defaults, **values})
        siblings = set(endpoint.deployed_models.values_list("deployed_model_id", flat=True))
        if deployed.deployed_model_id in siblings:
            message = f"Deployed model {deployed.deployed_model_id} exists on this endpoint."
            raise ApiError(Code.ALREADY_EXISTS, message)
        if len(siblings) >= MAX_DEPLOYED_MODELS:
            raise failed_precondition(
                f"An endpoint has at most {MAX_DEPLOYED_MODELS} deployed models: undeploy some."
            )
        _split_with(deployed, split)
        _check_replicas(deployed)
        deployed.save()
        return _begin(
            Kind.DEPLOY_MODEL,
            deployed,
            api_version,
            {"split": split, "before": endpoint.traffic_split},
        )


def mutate(
    parent: Parent, endpoint_id: str, api_version: str, deployed_id: str, values: Mapping[str, int]
) -> Operation:
    with revisions.change():
        deployed = _find(endpoints.find(parent, endpoint_id), deployed_id)
        if running := deployed.operations.filter(done=False).first():
            raise failed_precondition(
                f"{running.name} is changing it: wait for that, or cancel it."
            )
        before = {"min_replicas": deployed.min_replicas, "max_replicas": deployed.max_replicas}
        edits.assign(deployed, values)
        _check_replicas(deployed)
        return _begin(Kind.MUTATE_DEPLOYED_MODEL, deployed, api_version, {"before": before})


def undeploy(
    parent: Parent, endpoint_id: str, api_version: str, deployed_id: str, split: traffic.Split
) -> Operation:
    with revisions.routing_change():
        endpoint = endpoints.find(parent, endpoint_id)
        deployed = _find(endpoint, deployed_id)
        for overtaken in deployed.operations.filter(done=False):
            operations.fail(overtaken, ApiError(Code.ABORTED, "The model was undeployed."))
        ids = endpoint.serving_ids()
        split = traffic.after_undeploy(endpoint.traffic_split, split, deployed_id, ids)
        edits.assign(endpoint, {"traffic_split": split})
        edits.assign(deployed, {"state": State.UNDEPLOYING})
        return _begin(Kind.UNDEPLOY_MODEL, deployed, api_version, {})


def _begin(
    kind: Kind, deployed: DeployedModel, api_version: str, request: dict[str, Any]
) -> Operation:
    endpoint = deployed.endpoint
    return endpoints.begin(kind, endpoint, api_version, deployed_model=deployed, request=request)


def _find(endpoint: Endpoint, deployed_id: str) -> DeployedModel:
    serving = endpoint.deployed_models.filter(state=State.SERVING)
    if not (deployed := serving.filter(deployed_model_id=deployed_id).first()):
        raise not_found(f"Deployed model {deployed_id} of {endpoint.name}")
    return deployed


def _check_replicas(deployed: DeployedModel) -> None:
    if deployed.max_replicas < deployed.min_replicas:
        raise invalid("maxReplicaCount must not be less than minReplicaCount.")


def _split_with(deployed: DeployedModel, asked: traffic.Split) -> traffic.Split:
    endpoint = deployed.endpoint
    return traffic.after_deploy(
        endpoint.traffic_split, asked, deployed.deployed_model_id, endpoint.serving_ids()
    )


def cancel(operation: Operation) -> None:
    """Undo a deploy or a mutation that is still waiting for its replicas. Else do nothing."""
    if operation.kind != Kind.UNDEPLOY_MODEL:
        _roll_back(operation, ApiError(Code.CANCELLED, "It was cancelled."))


def advance(operation: Operation) -> None:
    """Take one of this module's operations as far as its replicas and the gateways allow."""
    deployed = operation.deployed_model
    assert deployed is not None
    if operation.kind == Kind.UNDEPLOY_MODEL:
        if not deployed.replicas.exists():
            _remove(operation, deployed)
    elif operation.awaited_revision is None:
        try:
            if _replicas_are_up(operation, deployed):
                _route(operation)
        except ApiError as error:
            _roll_back(operation, error)
    elif revisions.is_served(operation.awaited_revision):
        operations.succeed(operation, deployedModel=describe_deployed_model(deployed))


def _replicas_are_up(operation: Operation, deployed: DeployedModel) -> bool:
    health = [
        Health(bool(r.address), r.failure if r.create_time >= operation.create_time else "")
        for r in deployed.replicas.filter(retired_revision=None)
    ]
    return replicas_are_up(deployed.wanted_replicas, health, timezone.now() - operation.create_time)


def _still_starting(operation: Operation) -> DeployedModel | None:
    """Read afresh, inside a change, since a call may have cancelled or overtaken the operation."""
    current = operations.pending(operation).filter(awaited_revision=None).first()
    return current.deployed_model if current else None


def _route(operation: Operation) -> None:
    with revisions.change() as revision:
        if not (deployed := _still_starting(operation)):
            return
        if operation.kind == Kind.DEPLOY_MODEL:
            asked, endpoint = operation.request["split"], deployed.endpoint
            traffic.check_still_current(asked, operation.request["before"], endpoint.traffic_split)
            ids = endpoint.serving_ids()
            kept = {
                key: share
                for key, share in asked.items()
                if share or key in (*ids, traffic.NEW_MODEL)
            }
            edits.assign(endpoint, {"traffic_split": _split_with(deployed, kept)})
            edits.assign(deployed, {"state": State.SERVING})
        edits.assign(operation, {"awaited_revision": revision})


def _roll_back(operation: Operation, error: ApiError) -> None:
    with revisions.change():
        if not (deployed := _still_starting(operation)):
            return
        operations.fail(operation, error)
        if operation.kind == Kind.DEPLOY_MODEL:
            deployed.delete()  # It never had traffic, so there is nothing to drain.
        else:
            edits.assign(deployed, operation.request["before"])


def _remove(operation: Operation, deployed: DeployedModel) -> None:
    with revisions.change():
        operations.succeed(operation)
        deployed.delete()
