"""Each way to call a model over HTTP, beside mosec reading the same body."""

import ssl
import statistics
from dataclasses import replace

import numpy as np

from tests.benchmarks import bodies
from tests.benchmarks.loads import wrk
from tests.benchmarks.terminator import behind_tls
from tests.benchmarks.throughput import Server, best_peer
from tests.support.installation import PARENT

IMAGE_SHAPE = (1, 224, 224, 3)
_VERTEX = f"/v1/{PARENT}/endpoints/NAME"
WAYS = {
    "TLS": (f"{_VERTEX}:predict", bodies.instances),
    "raw JSON": (f"{_VERTEX}:rawPredict", bodies.instances),
    "invoke": (f"{_VERTEX}/invoke/predict", bodies.instances),
    "TF Serving": ("/v1/models/NAME:predict", bodies.instances),
    "columnar": ("/v1/models/NAME:predict", bodies.columnar),
    "CSV": (f"{_VERTEX}:rawPredict", bodies.csv),
    ".npy": (f"{_VERTEX}:rawPredict", bodies.npy),
    "Open Inference": ("/v2/models/NAME/infer", bodies.tensor),
    "binary": ("/v2/models/NAME/infer", bodies.binary),
}


def _trust(roost):
    return ssl.create_default_context(cafile=roost.home / "tls/ca.pem")


def _server(roost, name, way):
    secure = f"https://{roost.call('GET', f'{roost.url}/v1/addresses')['https']}"
    url = (secure if way == "TLS" else roost.url) + WAYS[way][0].replace("NAME", name)
    return Server(url, {"Authorization": f"Bearer {roost.token}"}, verify=_trust(roost))


def compare(roost, name, workload, load, seconds, rounds):
    """For each way, the requests a second of Roost and of mosec."""

    def rate(server, form):
        return server.time(workload, load, seconds, form)["per_second"]

    def one_round():
        theirs = {}
        for way, (_, form) in WAYS.items():
            rival = secure_peer if way == "TLS" else peer
            if (rival.url, form) not in theirs:
                theirs[rival.url, form] = rate(rival, form)
            yield rate(_server(roost, name, way), form), theirs[rival.url, form]

    with (
        best_peer(workload, load) as peer,
        behind_tls(peer.url, roost.home / "tls/server.pem") as url,
    ):
        secure_peer = replace(peer, url=url, verify=_trust(roost))
        return np.median([list(one_round()) for _ in range(rounds)], axis=0)


def images(roost, seconds, rounds):
    """Yields the kind of pixels, the way, the megabytes of the body and its milliseconds."""
    pixels = np.random.default_rng(0).integers(256, size=IMAGE_SHAPE)
    for kind, image in {"fractions": (pixels / 255).astype("f4"), "whole numbers": pixels}.items():
        for way in ("TF Serving", "Open Inference", "binary"):
            server = _server(roost, "image", way)
            content, headers = WAYS[way][1](image.tolist(), "x")
            times = [
                wrk(server.url, server.headers | headers, [content], 1, seconds)["p50_ms"]
                for _ in range(rounds)
            ]
            yield kind, way, len(content) / 1e6, statistics.median(times)
