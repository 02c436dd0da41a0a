"""mosec, set up to be as fast as it can: orjson, one thread a worker, each library's quickest call.

Run as `python -m tests.benchmarks.peer`, with PEER_MODEL, PEER_WORKERS and PEER_BATCH set.
"""

import io
import os
from pathlib import Path

import mosec
import numpy as np
import orjson

BATCH = int(os.environ.get("PEER_BATCH", 1))
MIXED = "mixed" in Path(os.environ.get("PEER_MODEL", "")).name


def _tensorflow(path):
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    model = tf.saved_model.load(str(path))
    call = model.signatures["serving_default"]
    return lambda rows, _alive=model: call(x=tf.constant(rows))["output_0"].numpy()


def _pytorch(path):
    import torch

    model = torch.jit.freeze(torch.jit.load(path).eval())
    return torch.inference_mode()(lambda rows: model(torch.from_numpy(rows)).numpy())


def _onnx(path):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    return lambda rows: session.run(["y"], {"x": rows})[0]


def _every_class(shares):
    return shares if shares.ndim == 2 else np.stack([1 - shares, shares], axis=1)


def _xgboost(path):
    import xgboost

    booster = xgboost.Booster({"nthread": 1}, model_file=path)
    return lambda rows: _every_class(booster.inplace_predict(rows))


def _lightgbm(path):
    import lightgbm

    booster = lightgbm.Booster(model_file=path)
    return lambda rows: booster.predict(rows, num_threads=1)


def _pickled(path):
    import joblib

    model = joblib.load(path)
    if not MIXED:
        return model.predict_proba
    import pandas

    return lambda rows: model.predict_proba(pandas.DataFrame(rows, columns=model.feature_names_in_))


def load(path):
    by_suffix = {"": _tensorflow, ".pt": _pytorch, ".onnx": _onnx, ".ubj": _xgboost}
    return (by_suffix | {".txt": _lightgbm}).get(path.suffix, _pickled)(path)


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
