"""TF Serving's gRPC services."""

from functools import partial

from endpoints.errors import invalid
from roost.gateway import statuses
from roost.gateway.dispatcher import Dispatcher
from roost.gateway.grpc.methods import Inference, Services, unary
from roost.gateway.http import RequestHeaders
from roost.gateway.targets import Target
from workers.dialects.tfserving.protos import messages, parse
from workers.errors import BadRequest

_BY_REPLICAS = ("Predict", "Classify", "Regress", "GetModelMetadata")


def services(dispatcher: Dispatcher) -> Services:
    def address(method: str, request: bytes, headers: RequestHeaders) -> tuple[Target, bytes]:
        return _target(method, request), request

    async def get_model_status(request: bytes, headers: RequestHeaders) -> bytes:
        target, reply = _target("GetModelStatus", request), messages.GetModelStatusResponse()
        for each in statuses.versions_of(dispatcher.find(target, headers), target):
            error = {
                "error_code": each.error.number if each.error else 0,
                "error_message": each.message,
            }
            reply.model_version_status.add(version=each.version, state=each.state, status=error)
        return bytes(reply.SerializeToString())

    return {
        "tensorflow.serving.PredictionService": {
            m: Inference(partial(address, m)) for m in _BY_REPLICAS
        },
        "tensorflow.serving.ModelService": {"GetModelStatus": unary(get_model_status)},
    }


def _target(method: str, request: bytes) -> Target:
    try:
        addressed = parse(messages.Addressed, request)
    except BadRequest as error:
        raise invalid(str(error)) from None
    if not (spec := addressed.model_spec).name:
        raise invalid(
            "ModelSpec is missing servable name"
            if addressed.HasField("model_spec")
            else "Missing ModelSpec"
        )
    return Target(
        spec.name,
        f"tfserving.grpc.{method}",
        http_method="GET" if method.startswith("Get") else "POST",
        version=str(spec.version.value) if spec.HasField("version") else "",
        label=spec.version_label,
    )
