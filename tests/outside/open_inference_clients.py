"""`python open_inference_clients.py ADDRESS KEY CASE_FILE`: Triton's and KServe's own clients."""

import asyncio
import json
import sys
from pathlib import Path

import kserve
import numpy as np
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

address, key, case = sys.argv[1], sys.argv[2], json.loads(Path(sys.argv[3]).read_text())
headers, name, rows = {"Authorization": f"Bearer {key}"}, case["endpoint"], np.array(case["rows"])


def with_triton():
    client = triton.InferenceServerClient(address)
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready(name, "1", headers)
    assert not client.is_model_ready(name, "2", headers)
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    metadata = client.get_model_metadata(name, headers=headers)
    assert metadata["inputs"] == [{"name": "input", "datatype": "FP64", "shape": [-1, 3]}]
    assert (metadata["versions"], metadata["outputs"][0]["datatype"]) == (["1"], "BYTES")
    assert client.get_model_config(name, headers=headers)["input"][0]["dims"] == [-1, 3]
    assert {"name": name, "version": "1", "state": "READY"} in client.get_model_repository_index(
        headers
    )

    def infer(model, binary, outputs=None, options=None, **arrays):
        inputs = [
            triton.InferInput(k, v.shape, np_to_triton_dtype(v.dtype)) for k, v in arrays.items()
        ]
        for entry, array in zip(inputs, arrays.values(), strict=True):
            entry.set_data_from_numpy(array, binary)
        outputs = outputs and [triton.InferRequestedOutput(output, binary) for output in outputs]
        return client.infer(
            model, inputs, outputs=outputs, headers=dict(headers), **(options or {})
        )

    for binary in (True, False):
        for compression in (None, "gzip", "deflate"):
            options = {"request_compression_algorithm": compression, "request_id": "7"}
            result = infer(name, binary, ["predict_proba"], options, anything=rows)
            np.testing.assert_allclose(result.as_numpy("predict_proba"), case["shares"], atol=1e-12)
            assert result.get_response()["id"] == "7"
        labels = infer(name, binary, input=rows).as_numpy("predict")
        assert [label.decode() for label in labels] == case["labels"]

    words = np.array([b"rum", b"\xff\0"], object)
    result = infer(case["saved_model"], True, word=words, key=np.array([2**53, 0]))
    assert result.as_numpy("word_bytes").tolist() == words.tolist()
    assert result.as_numpy("key").tolist() == [2**53 + 1, 1]
    try:
        infer(name, True, input=rows[:, :2].copy())
        refusal = ""
    except InferenceServerException as error:
        refusal = str(error)
    assert "expected 3 values, got 2" in refusal


async def with_kserve():
    client, url = kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v2")), f"http://{address}"
    assert await client.is_server_live(url)
    assert await client.is_server_ready(url)
    assert await client.is_model_ready(url, name, headers=headers)
    for binary in (True, False):
        entry = kserve.InferInput("input-0", list(rows.shape), "FP64")
        entry.set_data_from_numpy(rows, binary)
        request = kserve.InferRequest(name, [entry], parameters={"method": "predict_proba"})
        reply = await client.infer(url, request, name, headers=dict(headers))
        np.testing.assert_allclose(reply.outputs[0].as_numpy(), case["shares"], atol=1e-12)

    client = kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v1"))
    assert await client.is_server_live(url)
    assert await client.is_model_ready(url, name, headers=headers)
    reply = await client.infer(url, {"instances": case["rows"]}, name, headers=dict(headers))
    assert reply["predictions"] == case["labels"]


with_triton()
asyncio.run(with_kserve())
