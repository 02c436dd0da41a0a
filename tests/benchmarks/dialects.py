"""The same model and rows in each dialect, and an image as JSON and as bytes."""

import statistics

import numpy as np
import orjson

from tests.benchmarks.throughput import wrk
from tests.support.installation import PARENT

IMAGE_SHAPE = (1, 224, 224, 3)


def requests(roost, name, array):
    """By dialect: a URL, further headers and a body, all for the same answer."""
    short, infer = f"{roost.url}/v1/models/{name}:predict", f"{roost.url}/v2/models/{name}/infer"
    tensor, raw = (
        {"name": "x", "shape": array.shape, "datatype": "FP32"},
        array.astype("<f4").tobytes(),
    )
    head = orjson.dumps({"inputs": [tensor | {"parameters": {"binary_data_size": len(raw)}}]})
    rows = orjson.dumps({"instances": array.tolist()})
    return {
        "Vertex": (f"{roost.url}/v1/{PARENT}/endpoints/{name}:predict", {}, rows),
        "TF Serving": (short, {}, rows),
        "columnar": (short, {}, orjson.dumps({"inputs": array.tolist()})),
        "Open Inference": (
            infer,
            {},
            orjson.dumps({"inputs": [tensor | {"data": array.ravel().tolist()}]}),
        ),
        "binary": (infer, {"Inference-Header-Content-Length": str(len(head))}, head + raw),
    }


def _numbers(reply):
    found = reply.get("predictions") or reply["outputs"]
    return np.ravel(found[0]["data"] if isinstance(found[0], dict) else found)


def side_by_side(roost, name, array, connections, seconds, rounds):
    """Each dialect's median round, with the size of its body. They take turns."""
    each, key = requests(roost, name, array), {"Authorization": f"Bearer {roost.token}"}
    first, *others = (
        _numbers(roost.http.post(url, headers=h, content=body).json())
        for url, h, body in each.values()
    )
    for other in others:
        np.testing.assert_allclose(other, first, rtol=1e-4, atol=1e-5)
    results = {dialect: [] for dialect in each}
    for _ in range(rounds):
        for dialect, (url, headers, body) in each.items():
            results[dialect].append(wrk(url, headers | key, body, connections, seconds))
    return {
        dialect: {figure: statistics.median(one[figure] for one in own) for figure in own[0]}
        | {"bytes": len(each[dialect][2])}
        for dialect, own in results.items()
    }


def images():
    random = np.random.default_rng(0)
    pixels = random.integers(256, size=IMAGE_SHAPE)
    return {"fractions": (pixels / 255).astype("f4").astype("f8"), "whole numbers": pixels}
