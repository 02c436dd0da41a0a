"""Vertex's services for models, endpoints, jobs and operations. Control answers them as REST."""

from functools import partial
from typing import NamedTuple
from urllib.parse import quote, urlencode

import orjson

from endpoints.errors import ApiError, Code, invalid
from roost.gateway.grpc import messages
from roost.gateway.grpc.messages import VERSIONS, kind_of
from roost.gateway.grpc.methods import Method, unary
from roost.gateway.http import RequestHeaders, credentials_of
from roost.gateway.relay import MAX_CONTROL_BODY_BYTES, Relay

_OPERATION, _EMPTY = "google.longrunning.Operation", "google.protobuf.Empty"


class Rest(NamedTuple):
    method: str
    subject: str
    """The request's field that names the resource. In `a.name`, `a` is the resource itself."""
    suffix: str
    reply: str
    body: str = ""
    """The field that is the body, or `*` for all. The fields that are left make the query."""


def _kind(name: str, plural: str, **others: Rest) -> dict[str, Rest]:
    """What every kind of resource has, and more."""
    return {
        f"Get{name}": Rest("GET", "name", "", name),
        f"List{name}s": Rest("GET", "parent", f"/{plural}", f"List{name}sResponse"),
        f"Delete{name}": Rest("DELETE", "name", "", _OPERATION),
        **others,
    }


_SERVICES = {
    "ModelService": _kind(
        "Model",
        "models",
        UploadModel=Rest("POST", "parent", "/models:upload", _OPERATION, "*"),
        UpdateModel=Rest("PATCH", "model.name", "", "Model", "model"),
        ListModelVersions=Rest("GET", "name", ":listVersions", "ListModelVersionsResponse"),
        MergeVersionAliases=Rest("POST", "name", ":mergeVersionAliases", "Model", "*"),
        DeleteModelVersion=Rest("DELETE", "name", ":deleteVersion", _OPERATION),
    ),
    "EndpointService": _kind(
        "Endpoint",
        "endpoints",
        CreateEndpoint=Rest("POST", "parent", "/endpoints", _OPERATION, "endpoint"),
        UpdateEndpoint=Rest("PATCH", "endpoint.name", "", "Endpoint", "endpoint"),
        DeployModel=Rest("POST", "endpoint", ":deployModel", _OPERATION, "*"),
        MutateDeployedModel=Rest("POST", "endpoint", ":mutateDeployedModel", _OPERATION, "*"),
        UndeployModel=Rest("POST", "endpoint", ":undeployModel", _OPERATION, "*"),
    ),
    "JobService": _kind(
        "BatchPredictionJob",
        "batchPredictionJobs",
        CreateBatchPredictionJob=Rest(
            "POST", "parent", "/batchPredictionJobs", "BatchPredictionJob", "batchPredictionJob"
        ),
        CancelBatchPredictionJob=Rest("POST", "name", ":cancel", _EMPTY, "*"),
    ),
}
_OPERATIONS = {
    "GetOperation": Rest("GET", "name", "", _OPERATION),
    "ListOperations": Rest(
        "GET", "name", "/operations", "google.longrunning.ListOperationsResponse"
    ),
    "WaitOperation": Rest("POST", "name", ":wait", _OPERATION, "*"),
    "CancelOperation": Rest("POST", "name", ":cancel", _EMPTY, "*"),
}


def services(relay: Relay) -> dict[str, dict[str, Method]]:
    found: dict[str, dict[str, Method]] = {
        f"google.cloud.aiplatform.{version}.{service}": {
            name: unary(partial(_call, relay, version, f"{name}Request", rest))
            for name, rest in methods.items()
        }
        for version in VERSIONS
        for service, methods in _SERVICES.items()
    }
    # Under `ui`, a poll is held until its operation ends.
    found["google.longrunning.Operations"] = {
        name: unary(partial(_call, relay, "ui", f"google.longrunning.{name}Request", rest))
        for name, rest in _OPERATIONS.items()
    }
    return found


async def _call(
    relay: Relay, version: str, kind: str, rest: Rest, content: bytes, headers: RequestHeaders
) -> bytes:
    if len(content) > MAX_CONTROL_BODY_BYTES:
        raise invalid(f"The message is larger than {MAX_CONTROL_BODY_BYTES >> 20} MB.")
    fields = messages.to_json(messages.parse(kind_of(kind, version), content))
    holder, _, inner = rest.subject.partition(".")
    name = fields.get(holder, {}).get(inner, "") if inner else fields.pop(holder, "")
    if not name.startswith("projects/"):
        raise invalid(f"{rest.subject} must start with projects/, and is {name[:200]!r}.")
    body, query = (fields, {}) if rest.body == "*" else (fields.pop(rest.body, {}), fields)
    target = f"/{version}/{quote(name, safe='/@')}{rest.suffix}?{urlencode(query)}"
    own = {b"authorization": credentials_of(headers), b"content-type": b"application/json"}
    status, reply = await relay.ask(
        rest.method, target, own, orjson.dumps(body) if rest.body else b""
    )
    if status != 200:
        error = orjson.loads(reply)["error"]
        raise ApiError(Code[error["status"]], error["message"])
    return messages.from_json(kind_of(rest.reply, version), orjson.loads(reply))
