"""mosec, set up to be as fast as it can: orjson, one thread a worker, each library's quickest call.

Run as `python -m tests.benchmarks.peer`, with PEER_MODEL, PEER_WORKERS and PEER_BATCH set.
"""

import io
import os
from pathlib import Path

import mosec
import numpy as np
import orjson

from tests.benchmarks.libraries import is_mixed, load

BATCH = int(os.environ.get("PEER_BATCH", 1))
MIXED = is_mixed(Path(os.environ["PEER_MODEL"]))


def _rows_in(body):
    """Of any form in `bodies.py`."""
    if body.startswith(b'{"instances"'):
        rows = orjson.loads(body)["instances"]
        return rows if MIXED else np.array(rows, np.float32)
    if body.startswith(b"\x93"):
        return np.load(io.BytesIO(body))
    if not body.startswith(b"{"):
        return np.loadtxt(io.BytesIO(body), np.float32, delimiter=",", ndmin=2)
    if end := body.find(b"}}]}", 0, 200) + 1:
        (tensor,) = orjson.loads(body[: end + 3])["inputs"]
        return np.frombuffer(body[end + 3 :], np.float32).reshape(tensor["shape"])
    if type((inputs := orjson.loads(body)["inputs"])[0]) is dict:
        return np.array(inputs[0]["data"], np.float32).reshape(inputs[0]["shape"])
    return np.array(inputs, np.float32)


class Predictor(mosec.Worker):
    def __init__(self):
        super().__init__()
        self.model = load(Path(os.environ["PEER_MODEL"]))

    def deserialize(self, data):
        return _rows_in(data)

    def forward(self, data):
        if BATCH == 1:
            return self.model(data)
        joined = [row for rows in data for row in rows] if MIXED else np.concatenate(data)
        answers, parts, end = self.model(joined), [], 0
        for rows in data:
            parts.append(answers[end : (end := end + len(rows))])
        return parts

    def serialize(self, data):
        return orjson.dumps({"predictions": np.ascontiguousarray(data)}, None, _NUMPY)


_NUMPY = orjson.OPT_SERIALIZE_NUMPY

if __name__ == "__main__":
    server = mosec.Server()
    workers = int(os.environ["PEER_WORKERS"])
    server.append_worker(Predictor, num=workers, max_batch_size=BATCH, max_wait_time=1)
    server.run()
