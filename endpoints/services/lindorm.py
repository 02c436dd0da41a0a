"""One of Lindorm's models, in Roost's terms: a model, and an endpoint that follows its default."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from endpoints.errors import ApiError, not_found
from endpoints.models import Endpoint, Operation
from endpoints.names import DEFAULT_ALIAS, DEFAULT_LOCATION, Parent, VersionName
from endpoints.policies import traffic
from endpoints.policies.placement import State
from endpoints.services import cancelling, deployments, endpoints, imports, revisions, versions

TASKS = {
    "FEATURE_EXTRACTION": "embed",
    "SEMANTIC_SIMILARITY": "rerank",
    "QUESTION_ANSWERING": "generate",
}
DROP_TIMEOUT_S = 90


def find(project: str, name: str) -> Endpoint:
    """The endpoint of that id, in the default location if several have one."""
    found = {e.location: e for e in Endpoint.objects.filter(project=project, endpoint_id=name)}
    if not found:
        raise not_found(f"Model {name}")
    return found.get(DEFAULT_LOCATION) or next(iter(found.values()))


def create(
    project: str, name: str, uri: str, said: Mapping[str, Any], declared: Mapping[str, Any]
) -> None:
    """`said` is kept on the endpoint, to be shown again. `declared` is for the import."""
    parent = Parent(project, DEFAULT_LOCATION)
    follows = str(VersionName(parent, name, DEFAULT_ALIAS))
    files = {
        "artifact_uri": uri,
        "examples_uri": None,
        "declaration": {"task": TASKS[said["task"]], **declared},
    }
    with revisions.routing_change():
        endpoint = endpoints.add(
            parent, name, {"display_name": name, "follows": follows, "lindorm": said}
        )
        imports.upload(
            parent,
            endpoint.endpoint_id,
            "v1",
            new_model=True,
            of_model={"display_name": name},
            of_version={"artifact_uri": uri},
            aliases=[],
            files=files,
        )


def status_of(endpoint: Endpoint, latest: Operation | None) -> tuple[str, str]:
    """Lindorm's status, and the cause of a failure. `latest` is from `latest_operations`."""
    shares = traffic.shares(endpoint.traffic_split)
    taking = [d for d in endpoint.deployed_models.all() if d.deployed_model_id in shares]
    up = State.READY, State.ASLEEP
    if taking and all(any(r.state in up for r in d.replicas.all()) for d in taking):
        return "READY", ""
    if not taking and latest and latest.error_code is not None:
        return "FAILED", latest.error_message.partition("\n")[0]
    is_importing = not latest or (latest.kind == Operation.Kind.UPLOAD_MODEL and not latest.done)
    return "INIT" if is_importing and not taking else "PREPARE", ""


def latest_operations(rows: list[Endpoint]) -> dict[int, Operation | None]:
    """For each endpoint, the last import or deploy of its name."""
    subjects = [f"{kind}/{row.endpoint_id}" for row in rows for kind in ("endpoints", "models")]
    kinds = Operation.Kind.UPLOAD_MODEL, Operation.Kind.DEPLOY_MODEL
    found = Operation.objects.filter(subject__in=subjects, kind__in=kinds).order_by("pk")
    latest = {
        (o.parent, o.subject.partition("/")[2]): o for o in found.defer("request", "response")
    }
    return {row.pk: latest.get((row.parent, row.endpoint_id)) for row in rows}


def configure(endpoint: Endpoint, settings: Mapping[str, Any]) -> None:
    place = endpoint.parent, endpoint.endpoint_id
    if count := settings.get("instance_count"):
        for deployed_id in traffic.shares(endpoint.traffic_split):
            deployments.mutate(
                *place, "v1", deployed_id, {"min_replicas": count, "max_replicas": count}
            )
    endpoints.update(*place, "", {"lindorm": endpoint.lindorm | dict(settings)})


def drop(endpoint: Endpoint) -> None:
    """The model goes too if `create` made it, and no other endpoint has it."""
    parent, name = endpoint.parent, endpoint.endpoint_id
    is_own = "task" in endpoint.lindorm
    endpoints.update(parent, name, "", {"follows": "", "traffic_split": {}})
    subjects = [f"endpoints/{name}", f"models/{name}"] if is_own else [f"endpoints/{name}"]
    for operation in Operation.objects.filter(**parent._asdict(), done=False, subject__in=subjects):
        cancelling.cancel(operation)
    for deployed_id in endpoint.serving_ids():
        deployments.undeploy(parent, name, "v1", deployed_id, {})
    deadline = time.monotonic() + DROP_TIMEOUT_S
    while endpoint.deployed_models.exists() and time.monotonic() < deadline:
        time.sleep(0.05)
    endpoints.delete(parent, name, "v1")
    if is_own:
        with suppress(ApiError):
            versions.delete_model(VersionName(parent, name), "v1")
