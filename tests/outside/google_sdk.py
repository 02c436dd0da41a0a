"""`python google_sdk.py TRANSPORT MODEL_FOLDER SERVER_FOLDER`: the SDK after `roost.connect`."""

import asyncio
import io
import json
import os
import socket
import sys

import grpc
import pytest

import roost

transport, model_folder, server_folder = sys.argv[1:]


def only_loopback(event, arguments):
    """The test's own guard, so that it is safe even if `connect` is not."""
    host = (
        arguments[1][0]
        if event == "socket.connect" and arguments[0].family != socket.AF_UNIX
        else None
    )
    host = arguments[0] if event == "socket.getaddrinfo" else host
    assert host in (None, "127.0.0.1", b"127.0.0.1"), f"the SDK dialled {host}"


def on_loopback(make):
    def checked(target, *arguments, **options):
        assert target.startswith("127.0.0.1:"), f"the SDK dialled {target}"
        return make(target, *arguments, **options)

    return checked


os.environ |= {"NO_GCE_CHECK": "true", "no_proxy": "*", "no_grpc_proxy": "*"}
sys.addaudithook(only_loopback)
for module in (grpc, grpc.aio):
    module.secure_channel, module.insecure_channel = map(
        on_loopback, (module.secure_channel, module.insecure_channel)
    )

with pytest.raises(ValueError, match="region"):
    roost.connect(location="global")
aiplatform = roost.connect(transport=transport, project=transport)

from google.api_core import exceptions  # noqa: E402
from google.cloud import storage  # noqa: E402

image = "us-docker.pkg.dev/vertex-ai/prediction/sklearn-cpu.1-5:latest"
model = aiplatform.Model.upload(
    display_name="m", artifact_uri=model_folder, serving_container_image_uri=image
)
endpoint, rows = model.deploy(), [[1, 2.5, 3], [0, 0, 0]]
labels = endpoint.predict(rows).predictions
assert asyncio.run(endpoint.predict_async(rows)).predictions == labels
assert len(endpoint.explain(rows).explanations) == 2
(direct,) = endpoint.direct_predict(
    [{"dtype": "DOUBLE", "shape": [1, 3], "double_val": rows[0]}]
).predictions
assert direct["stringVal"] == labels[:1]
with pytest.raises(exceptions.BadRequest, match="No worker has an accelerator"):
    model.deploy(
        endpoint,
        machine_type="n1-standard-4",
        accelerator_type="NVIDIA_TESLA_T4",
        accelerator_count=1,
    )

# The generated client, which has no dedicated address to go by.
client, name = endpoint._prediction_client, endpoint.resource_name
assert list(client.predict(endpoint=name, instances=rows).predictions) == labels
shares = client.predict(
    endpoint=name, instances=rows * 200, parameters={"method": "predict_proba"}
).predictions
assert [round(sum(row), 9) for row in shares] == [1] * 400
with pytest.raises(exceptions.BadRequest, match="expected 3 values"):
    client.predict(endpoint=name, instances=[[1]])
with pytest.raises(exceptions.NotFound):
    client.predict(endpoint=f"{name}0", instances=rows)
raw = {"endpoint": name, "http_body": {"content_type": "text/csv", "data": b"1,2.5,3"}}
assert json.loads(client.raw_predict(raw).data) == {"predictions": labels[:1]}
assert json.loads(b"".join(each.data for each in client.stream_raw_predict(raw))) == {
    "predictions": labels[:1]
}
if transport == "grpc":
    assert client.predict(
        endpoint=name, instances=rows, metadata=[("x-vertex-ai-endpoint-id", endpoint.name)]
    )
    with pytest.raises(exceptions.InvalidArgument, match="another endpoint"):
        client.predict(
            endpoint=name, instances=rows, metadata=[("x-vertex-ai-endpoint-id", "other")]
        )
    tensors = [{"dtype": "DOUBLE", "shape": [1, 3], "double_val": row} for row in rows]
    replies = endpoint.stream_direct_predict(iter([[tensor] for tensor in tensors]))
    assert [reply.predictions[0]["stringVal"][0] for reply in replies] == labels

# Even an endpoint that did not call itself dedicated would not send the key to Google.
endpoint._gca_resource.dedicated_endpoint_enabled = False
endpoint._dedicated_endpoint_enabled = False
endpoint.raw_predict_request_url = None
with pytest.raises(roost.sdk.Blocked, match=r"aiplatform\.googleapis\.com"):
    endpoint.raw_predict(b"{}", {})

server = aiplatform.Model.upload(
    display_name="s",
    artifact_uri=server_folder,
    serving_container_image_uri="local",
    serving_container_command=["python", "toy_server.py"],
    serving_container_environment_variables={"A": "b"},
    serving_container_health_route="/health",
    serving_container_invoke_route_prefix="/*",
).deploy()
assert (
    server.invoke("/state", b"{}", {"Content-Type": "application/json"}).json()["variables"]["A"]
    == "b"
)

bucket = storage.Client(transport, aiplatform.initializer.global_config.credentials).bucket(
    "staging"
)
for content in (b"", b"\r\n--\r\r\n", os.urandom(9 << 20)):
    bucket.blob(f"{transport}/a b:c").upload_from_string(content)
    assert bucket.blob(f"{transport}/a b:c").download_as_bytes() == content
bucket.blob(f"{transport}/in/parts", chunk_size=1 << 20).upload_from_file(io.BytesIO(content))
assert (
    bucket.blob(f"{transport}/in/parts").download_as_bytes(start=5, end=1 << 20)
    == content[5 : (1 << 20) + 1]
)
listed = bucket.list_blobs(prefix=f"{transport}/", delimiter="/", page_size=1)
assert ([blob.name for blob in listed], listed.prefixes) == (
    [f"{transport}/a b:c"],
    {f"{transport}/in/"},
)
with pytest.raises(exceptions.PreconditionFailed):
    bucket.blob(f"{transport}/in/parts").upload_from_string(b"new", if_generation_match=0)
bucket.blob(f"{transport}/in/parts").delete()
assert not bucket.blob(f"{transport}/in/parts").exists()

bucket.blob(f"{transport}/in.jsonl").upload_from_string("\n".join(map(json.dumps, rows)))
job = model.batch_predict(
    "j",
    f"gs://staging/{transport}/in.jsonl",
    gcs_destination_prefix=f"gs://staging/{transport}/out",
)
lines = [
    json.loads(line) for blob in job.iter_outputs() for line in blob.download_as_text().splitlines()
]
assert lines == [
    {"instance": row, "prediction": label} for row, label in zip(rows, labels, strict=True)
]
assert [
    each.name for each in aiplatform.BatchPredictionJob.list(filter='state="JOB_STATE_SUCCEEDED"')
] == [job.name]
job.delete()
