"""Deploying, resizing and undeploying. A call writes what is wanted; `advance` sees it through.

The order is always load, answer, route, and later unroute, drain, stop.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from django.db.models import Prefetch
from django.utils import timezone

from endpoints.errors import ApiError, Code, failed_precondition, invalid, not_found
from endpoints.models import DeployedModel, Endpoint, Operation, Replica, Rollout, Version
from endpoints.names import Parent, VersionName, new_id
from endpoints.policies import placement, traffic
from endpoints.policies.readiness import Health, replicas_are_up
from endpoints.resources import describe_deployed_model
from endpoints.services import audit, edits, endpoints, operations, revisions, versions

MAX_DEPLOYED_MODELS = 100
State = DeployedModel.State
Kind = Operation.Kind


class Serving(NamedTuple):
    deployed: DeployedModel
    replicas: list[Any]
    """Those that are not retired, as named tuples of what the API shows."""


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
        _split_with(deployed, split)  # Only to refuse a bad one now. `_route` applies it.
        _check_replicas(deployed)
        deployed.save()
        _record(Kind.DEPLOY_MODEL, deployed, trafficSplit=split, **_scaling_of(deployed))
        request = {"split": split, "before": endpoint.traffic_split}
        return _begin(Kind.DEPLOY_MODEL, deployed, api_version, request)


def mutate(
    parent: Parent, endpoint_id: str, api_version: str, deployed_id: str, values: Mapping[str, Any]
) -> Operation:
    with revisions.change():
        deployed = find(endpoints.find(parent, endpoint_id), deployed_id)
        if running := deployed.operations.filter(done=False, rollout=None).first():
            raise failed_precondition(
                f"{running.name} is changing it: wait for that, or cancel it."
            )
        before = _scaling_of(deployed) | {"target_replicas": deployed.target_replicas}
        edits.assign(deployed, values)
        _check_replicas(deployed)
        _record(Kind.MUTATE_DEPLOYED_MODEL, deployed, **values, before=before)
        return _begin(Kind.MUTATE_DEPLOYED_MODEL, deployed, api_version, {"before": before})


def undeploy(
    parent: Parent, endpoint_id: str, api_version: str, deployed_id: str, split: traffic.Split
) -> Operation:
    with revisions.routing_change():
        deployed = find(endpoints.find(parent, endpoint_id), deployed_id)
        return begin_undeploy(deployed, split, api_version)


def begin_undeploy(deployed: DeployedModel, split: traffic.Split, api_version: str) -> Operation:
    """Take it out of the routes. Call it inside a change."""
    for overtaken in deployed.operations.filter(done=False):
        operations.fail(overtaken, ApiError(Code.ABORTED, "The model was undeployed."))
    endpoint, leaving = deployed.endpoint, deployed.deployed_model_id
    split = traffic.after_undeploy(endpoint.traffic_split, split, leaving, endpoint.serving_ids())
    endpoints.set_split(endpoint, split)
    edits.assign(deployed, {"state": State.UNDEPLOYING})
    _record(Kind.UNDEPLOY_MODEL, deployed, trafficSplit=split)
    return _begin(Kind.UNDEPLOY_MODEL, deployed, api_version, {})


def _scaling_of(deployed: DeployedModel) -> dict[str, Any]:
    return {field: getattr(deployed, field) for field in DeployedModel.SCALING}


def _record(kind: str, deployed: DeployedModel, **detail: Any) -> None:
    own = {"deployedModelId": deployed.deployed_model_id, "model": deployed.version.name}
    audit.record(kind, deployed.endpoint.name, **own, **detail)


def _begin(
    kind: Kind, deployed: DeployedModel, api_version: str, request: dict[str, Any]
) -> Operation:
    endpoint = deployed.endpoint
    return endpoints.begin(kind, endpoint, api_version, deployed_model=deployed, request=request)


def find(endpoint: Endpoint, deployed_id: str) -> DeployedModel:
    if not (deployed := endpoint.serving_models().filter(deployed_model_id=deployed_id).first()):
        raise not_found(f"Deployed model {deployed_id} of {endpoint.name}")
    return deployed


def serving_on(rows: list[Endpoint]) -> list[list[Serving]]:
    """For each endpoint, in three queries. Prefetching by their relations is far slower."""
    pks = [row.pk for row in rows]
    replicas, serving = defaultdict(list), defaultdict(list)
    routed = Replica.objects.filter(deployed_model__endpoint__in=pks, retired_revision=None)
    shown = ("pk", "worker__name", "state", "memory_mb", "pid", "restarts", "failure")
    for replica in routed.order_by("pk").values_list("deployed_model", *shown, named=True):
        replicas[replica.deployed_model].append(replica)
    # A version's signature may be far larger than all the rest.
    named = Prefetch("version", Version.objects.select_related("model").only("number", "model"))
    found = DeployedModel.objects.filter(endpoint__in=pks, state=State.SERVING).order_by("pk")
    for deployed in found.defer("explanation_spec", "update_time").prefetch_related(named):
        serving[deployed.endpoint_id].append(Serving(deployed, replicas[deployed.pk]))
    return [serving[pk] for pk in pks]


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
    elif Rollout.objects.filter(operation=operation, state__in=Rollout.ACTIVE).exists():
        return  # Its end is the operation's.
    elif revisions.is_served(operation.awaited_revision):
        operations.succeed(operation, deployedModel=describe_deployed_model(deployed))


def _replicas_are_up(operation: Operation, deployed: DeployedModel) -> bool:
    """Raises ApiError if they never will be."""
    health = [
        Health(
            placement.is_up(replica.state, deployed.sleeps),
            replica.failure if replica.create_time >= operation.create_time else "",
        )
        for replica in deployed.replicas.filter(retired_revision=None)
    ]
    is_deploy = operation.kind == Kind.DEPLOY_MODEL
    wanted = deployed.target_replicas if is_deploy else deployed.bounded(1)
    waited = timezone.now() - operation.create_time
    return replicas_are_up(wanted, health, waited, deployed.shortfall)


def _still_starting(operation: Operation) -> DeployedModel | None:
    """Read afresh, inside a change, since a call may have cancelled or overtaken the operation."""
    current = operations.pending(operation).filter(awaited_revision=None).first()
    return current.deployed_model if current else None


def _route(operation: Operation) -> None:
    """Give a new model its traffic. Then the operation has only the gateways to wait for."""
    with revisions.change() as revision:
        if not (deployed := _still_starting(operation)):
            return
        if operation.kind == Kind.DEPLOY_MODEL:
            _serve(deployed, operation.request["split"], operation.request["before"])
        edits.assign(operation, {"awaited_revision": revision})


def _serve(deployed: DeployedModel, asked: traffic.Split, before: traffic.Split) -> None:
    endpoint = deployed.endpoint
    traffic.check_still_current(asked, before, endpoint.traffic_split)
    # A model that was to have no traffic may have been undeployed meanwhile.
    known = {*endpoint.serving_ids(), traffic.NEW_MODEL}
    kept = {key: share for key, share in asked.items() if share or key in known}
    endpoints.set_split(endpoint, _split_with(deployed, kept))
    edits.assign(deployed, {"state": State.SERVING})


def _roll_back(operation: Operation, error: ApiError) -> None:
    with revisions.change():
        if not (deployed := _still_starting(operation)):
            return
        operations.fail(operation, error)
        _record(operation.kind, deployed, failed=error.message.partition("\n")[0])
        if operation.kind == Kind.DEPLOY_MODEL:
            _delete(deployed)  # It never had traffic, so there is nothing to drain.
        else:
            edits.assign(deployed, operation.request["before"])


def _remove(operation: Operation, deployed: DeployedModel) -> None:
    with revisions.change():
        operations.succeed(operation)
        _delete(deployed)


def _delete(deployed: DeployedModel) -> None:
    Endpoint.touch(pk=deployed.endpoint_id)
    deployed.delete()
