"""Every route, the gateway's too. Those of Vertex are under /v1beta1 as well."""

from typing import NamedTuple

from endpoints.api import batch_requests, lindorm_requests, requests
from endpoints.api.messages import Message
from endpoints.api.openapi.schemas import (
    ANY,
    OBJECT,
    TEXT,
    Schema,
    listed,
    named,
    of_message,
    record,
)

BYTES: Schema = {"type": "string", "format": "binary"}
"""A body of any type."""


class Route(NamedTuple):
    method: str
    path: str
    summary: str
    reply: Schema = OBJECT
    body: Schema | None = None
    query: str = ""
    needs_key: bool = True


_P = "/v1/projects/{project}/locations/{location}"
_M, _E, _J = f"{_P}/models/{{model}}", f"{_P}/endpoints/{{endpoint}}", f"{_P}/batchPredictionJobs"
_O, _B = f"{_P}/operations/{{operation}}", "/storage/v1/b/{bucket}"
_L = "/v1/ai/models"
_R, _ROLLOUT = f"{_E}/rollouts", named("Rollout")
_MODEL, _ENDPOINT, _JOB, _OPERATION = map(
    named, ("Model", "Endpoint", "BatchPredictionJob", "Operation")
)


def _list(path: str, summary: str, key: str, item: Schema) -> Route:
    page = record(key, **{key: listed(item), "nextPageToken": TEXT})
    return Route("get", path, summary, page, query="filter orderBy pageSize pageToken")


def _start(path: str, summary: str, message: type[Message], query: str = "") -> Route:
    return Route("post", path, summary, _OPERATION, of_message(message()), query)


def routes() -> dict[str, list[Route]]:
    """By heading."""
    examples = record("examples", examples=listed(OBJECT), context=OBJECT, signature_name=TEXT)
    ranked = record("model", "query", model=TEXT, query=TEXT, documents=listed(TEXT))
    rows = record(instances=listed(ANY), inputs=ANY, signature_name=TEXT)
    invoked = (f"{_E}/invoke/{{path}}", f"{_E}/deployedModels/{{deployedModel}}/invoke/{{path}}")
    return {
        "Predictions": [
            Route("post", f"{_E}:predict", "Predict", named("Predictions"), named("Instances")),
            Route("post", f"{_E}:explain", "Explain", named("Explanations"), named("Explain")),
            Route("post", f"{_E}:rawPredict", "Predict from any body", BYTES, BYTES),
            Route("post", f"{_E}:streamRawPredict", "The same, streamed", BYTES, BYTES),
            Route(
                "post",
                f"{_E}:directPredict",
                "Predict from tensors",
                record(outputs=listed(OBJECT)),
                record("inputs", inputs=listed(OBJECT)),
            ),
            Route("post", f"{_E}/chat/completions", "Ask a server of OpenAI's API", BYTES, OBJECT),
            *(
                Route("post", path, "Call the model's own server, by any method", BYTES, BYTES)
                for path in invoked
            ),
        ],
        "Models": [
            _start(f"{_P}/models:upload", "Import a model or a version", requests.UploadModel),
            _list(f"{_P}/models", "List models", "models", _MODEL),
            _list(f"{_M}:listVersions", "List versions", "models", _MODEL),
            Route("get", _M, "Get a model, or with @ a version", _MODEL),
            Route("patch", _M, "Change it", _MODEL, OBJECT, "updateMask"),
            Route(
                "post",
                f"{_M}:mergeVersionAliases",
                "Move aliases",
                _MODEL,
                of_message(requests.MergeVersionAliases()),
            ),
            Route("delete", f"{_M}:deleteVersion", "Delete a version", _OPERATION),
            Route("delete", _M, "Delete a model", _OPERATION),
        ],
        "Endpoints": [
            _start(f"{_P}/endpoints", "Create an endpoint", requests.Endpoint, "endpointId"),
            _list(f"{_P}/endpoints", "List endpoints", "endpoints", _ENDPOINT),
            Route("get", _E, "Get an endpoint", _ENDPOINT),
            Route("patch", _E, "Change it, or its traffic", _ENDPOINT, OBJECT, "updateMask"),
            _start(f"{_E}:deployModel", "Deploy a version", requests.DeployModel),
            _start(
                f"{_E}:mutateDeployedModel", "Change its replicas", requests.MutateDeployedModel
            ),
            _start(f"{_E}:undeployModel", "Undeploy it", requests.UndeployModel),
            Route(
                "get",
                f"{_E}/logs",
                "Read its replicas' output",
                record("lines", lines=listed(OBJECT)),
                query="after deployedModelId",
            ),
            _list(f"{_E}/requests", "Read its request log", "requests", OBJECT),
            Route("delete", f"{_E}/requests", "Empty that"),
            Route("delete", _E, "Delete an endpoint", _OPERATION),
        ],
        "Rollouts": [
            Route("post", _R, "Start one", _ROLLOUT, of_message(requests.StartRollout())),
            _list(_R, "List them", "rollouts", _ROLLOUT),
            Route("get", f"{_R}/{{rollout}}", "Get one, with its evidence", _ROLLOUT),
            Route("post", f"{_R}/{{rollout}}:promote", "Promote its candidate now", _ROLLOUT),
            Route("post", f"{_R}/{{rollout}}:rollBack", "Roll it back", _ROLLOUT),
            Route("post", f"{_E}:undo", "Undo the last change of traffic", _ENDPOINT),
        ],
        "Batch jobs": [
            Route("post", _J, "Start a job", _JOB, of_message(batch_requests.BatchJob())),
            _list(_J, "List jobs", "batchPredictionJobs", _JOB),
            Route("get", f"{_J}/{{job}}", "Get a job", _JOB),
            Route("post", f"{_J}/{{job}}:cancel", "Cancel it"),
            Route("delete", f"{_J}/{{job}}", "Forget one that has ended", _OPERATION),
        ],
        "Operations": [
            _list(f"{_P}/operations", "List operations", "operations", _OPERATION),
            Route("get", _O, "Get an operation", _OPERATION),
            Route(
                "post",
                f"{_O}:wait",
                "Wait for it",
                _OPERATION,
                of_message(requests.WaitOperation()),
            ),
            Route("post", f"{_O}:cancel", "Cancel it"),
        ],
        "Staging": [
            Route("post", "/storage/v1/b", "Create a bucket", body=of_message(requests.Bucket())),
            Route("get", _B, "Get a bucket"),
            Route("post", f"/upload{_B}/o", "Upload an object", OBJECT, BYTES, "uploadType name"),
            Route(
                "put", f"/upload{_B}/o", "Go on with a resumable upload", OBJECT, BYTES, "upload_id"
            ),
            Route(
                "get",
                f"{_B}/o",
                "List objects",
                record(items=listed(named("Object"))),
                query="prefix delimiter maxResults pageToken",
            ),
            Route(
                "get",
                f"{_B}/o/{{object}}",
                "Get an object, or with alt=media its bytes",
                BYTES,
                query="alt",
            ),
            Route("delete", f"{_B}/o/{{object}}", "Delete it", BYTES),
        ],
        "TF Serving": [
            Route("get", "/v1/models/{endpoint}", "Status"),
            Route("get", "/v1/models/{endpoint}/metadata", "Metadata"),
            Route("post", "/v1/models/{endpoint}:predict", "Predict", BYTES, rows),
            Route("post", "/v1/models/{endpoint}:classify", "Classify", BYTES, examples),
            Route("post", "/v1/models/{endpoint}:regress", "Regress", BYTES, examples),
        ],
        "Open Inference": [
            *(
                Route("get", f"/v2{path}", "Ask about the server", needs_key=False)
                for path in ("", "/health/live", "/health/ready")
            ),
            *(
                Route("get", f"/v2/models/{{endpoint}}{path}", "Ask about a model")
                for path in ("", "/config", "/ready")
            ),
            Route(
                "post", "/v2/models/{endpoint}/infer", "Infer", named("Inferred"), named("Infer")
            ),
            Route("post", "/v2/repository/index", "List models", listed(OBJECT), needs_key=False),
        ],
        "OpenAI": [
            Route("get", "/v1/models", "List endpoints", record("data", data=listed(OBJECT))),
            Route(
                "post",
                "/v1/embeddings",
                "Embed",
                body=record("model", "input", model=TEXT, input=ANY),
            ),
            Route("post", "/v1/rerank", "Rerank", body=ranked),
            Route(
                "post",
                "/v1/chat/completions",
                "Chat",
                BYTES,
                record("model", model=TEXT, messages=listed(OBJECT)),
            ),
        ],
        "Lindorm": [
            Route(
                "post",
                f"{_L}/create",
                "Import and deploy",
                body=of_message(lindorm_requests.Create()),
            ),
            Route("get", f"{_L}/list", "List text models"),
            Route("get", f"{_L}/{{endpoint}}/status", "Whether it is READY"),
            Route(
                "post",
                f"{_L}/{{endpoint}}/infer",
                "Infer",
                body=record("input", input=ANY, params=OBJECT),
            ),
            Route(
                "post",
                f"{_L}/{{endpoint}}/update_config",
                "Change it",
                body=of_message(lindorm_requests.Config()),
            ),
            Route("post", f"{_L}/{{endpoint}}/drop", "Undeploy and delete it"),
        ],
        "The installation": [
            Route(
                "post", "/v1/keys", "Create a key", named("Key"), of_message(requests.CreateKey())
            ),
            Route("get", "/v1/keys", "List keys", record("keys", keys=listed(named("Key")))),
            Route(
                "patch",
                "/v1/keys/{key}",
                "Limit it",
                named("Key"),
                of_message(requests.UpdateKey()),
            ),
            Route("delete", "/v1/keys/{key}", "Delete a key"),
            Route("post", "/v1/users", "Create a user", body=of_message(requests.CreateUser())),
            _list("/v1/users", "List the console's users", "users", OBJECT),
            Route(
                "patch",
                "/v1/users/{user}",
                "Set a password",
                body=of_message(requests.SetPassword()),
            ),
            Route("delete", "/v1/users/{user}", "Delete a user"),
            Route("post", "/v1/signInLinks", "Get a link into the console", record(path=TEXT)),
            _list("/v1/workers", "List workers", "workers", OBJECT),
            Route("get", "/v1/workers/{worker}", "Get a worker"),
            Route("post", "/v1/workers/{worker}:drain", "Move its replicas to others"),
            Route("post", "/v1/workers/{worker}:resume", "Let it take work again"),
            _list("/v1/audit", "Read the audit record", "records", OBJECT),
            Route("get", "/v1/addresses", "Where to call over TLS", record(https=TEXT, grpc=TEXT)),
            Route("get", "/metrics", "Prometheus's metrics", BYTES),
            Route("get", "/healthz", "Whether the gateway is alive", needs_key=False),
            Route("get", "/readyz", "Whether a deploy would work", needs_key=False),
            Route("get", "/openapi.json", "This document", needs_key=False),
        ],
    }
