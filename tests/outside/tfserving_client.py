"""`python tfserving_client.py PORT`: TF Serving's own gRPC client, against the test's models."""

import sys

import grpc
import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
    regression_pb2,
)

channel = grpc.insecure_channel(f"127.0.0.1:{sys.argv[1]}")
predictions = prediction_service_pb2_grpc.PredictionServiceStub(channel)
models = model_service_pb2_grpc.ModelServiceStub(channel)


def predict(spec, only=(), **inputs):
    tensors = {
        k: v if hasattr(v, "ByteSize") else tf.make_tensor_proto(v) for k, v in inputs.items()
    }
    request = predict_pb2.PredictRequest(model_spec=spec, inputs=tensors, output_filter=only)
    return predictions.Predict(request, timeout=30)


def refusal(call, *arguments, **inputs):
    try:
        call(*arguments, **inputs)
    except grpc.RpcError as error:
        return f"{error.code().name}: {error.details()}"
    return "it was answered"


many = {"name": "many"}
reply = predict(many, word=[b"rum", b"\xff\0"], key=np.array([2**53, 1]))
assert list(reply.outputs["code"].int64_val) == [1, -1]
assert tf.make_ndarray(reply.outputs["key"]).tolist() == [2**53 + 1, 2]
assert list(reply.outputs["word_bytes"].string_val) == [b"rum", b"\xff\0"]
spec = reply.model_spec
assert (spec.name, spec.version.value, spec.signature_name) == ("many", 1, "serving_default")
assert list(predict(many, ["code"], word=["tea"], key=np.array([1])).outputs) == ["code"]

filled = tf.make_tensor_proto(3.0, shape=[4])  # One value stands for all four.
reply = predict(many | {"signature_name": "scale"}, x=filled, by=0.5)
assert list(reply.outputs["y"].float_val) == [1.5] * 4

for pin, expected in [({}, 20), ({"version": {"value": 1}}, 10), ({"version_label": "Stable"}, 10)]:
    assert predict({"name": "times", **pin}, x=[1.0]).outputs["y"].float_val == [expected]

reply = predict({"name": "plain", "signature_name": "predict_proba"}, rows=np.ones((2, 3)))
assert tf.make_ndarray(reply.outputs["predict_proba"]).sum(axis=1).round(9).tolist() == [1, 1]


def example(**features):
    kinds = {float: "float_list", int: "int64_list"}
    return {
        "features": {"feature": {k: {kinds[type(v)]: {"value": [v]}} for k, v in features.items()}}
    }


given = {"examples": [example(size=1.5), example(size=1.0, count=2)], "context": example(count=4)}
request = regression_pb2.RegressionRequest(
    model_spec=many | {"signature_name": "regress"}, input={"example_list_with_context": given}
)
assert [each.value for each in predictions.Regress(request).result.regressions] == [6, 2]
request = classification_pb2.ClassificationRequest(
    model_spec=many | {"signature_name": "classify"},
    input={"example_list": {"examples": [example(size=1.5)]}},
)
(classes,) = predictions.Classify(request).result.classifications
assert [(each.label, each.score) for each in classes.classes] == [("less", -1.5), ("more", 1.5)]

request = get_model_metadata_pb2.GetModelMetadataRequest(model_spec=many)
assert "at least one metadata_field" in refusal(predictions.GetModelMetadata, request)
request.metadata_field.append("signature_def")
found = get_model_metadata_pb2.SignatureDefMap()
assert predictions.GetModelMetadata(request).metadata["signature_def"].Unpack(found)
key = found.signature_def["serving_default"].inputs["key"]
assert (key.dtype, key.tensor_shape.dim[0].size) == (tf.int64.as_datatype_enum, -1)

request = get_model_status_pb2.GetModelStatusRequest(model_spec={"name": "times"})
statuses = models.GetModelStatus(request).model_version_status
assert [(each.version, each.state) for each in statuses] == [(2, 30), (1, 30)]

assert (
    refusal(predict, {"name": "none"}) == "NOT_FOUND: Servable not found for request: Latest(none)"
)
assert refusal(predict, {"name": "times"}, z=[1.0]).startswith(
    "INVALID_ARGUMENT: input tensor alias"
)
assert "output tensor alias" in refusal(predict, {"name": "times"}, ["z"], x=[1.0])
assert "Missing ModelSpec" in refusal(predictions.Predict, predict_pb2.PredictRequest())
