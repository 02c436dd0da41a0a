"""mosec, set up to be as fast as it can: orjson, one thread a worker, each library's quickest call.

Run as `python -m tests.benchmarks.peer`, with PEER_MODEL, PEER_WORKERS and PEER_BATCH set.
"""

import os
from pathlib import Path

import mosec
import numpy as np
import orjson

BATCH = int(os.environ.get("PEER_BATCH", 1))
MIXED = "mixed" in Path(os.environ.get("PEER_MODEL", "")).name


def load(path):
    if path.is_dir():
        import tensorflow as tf

        tf.config.threading.set_intra_op_parallelism_threads(1)
        tf.config.threading.set_inter_op_parallelism_threads(1)
        model = tf.saved_model.load(str(path))
        return lambda rows: model.signatures["serving_default"](x=tf.constant(rows))[
            "output_0"
        ].numpy()
    if path.suffix == ".onnx":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(path, options)
        return lambda rows: session.run(None, {"x": rows})[0]
    if path.suffix == ".ubj":
        import xgboost

        booster = xgboost.Booster({"nthread": 1}, model_file=path)

        def both_classes(rows):
            second = booster.inplace_predict(rows)
            return np.stack([1 - second, second], axis=1)

        return both_classes
    import joblib

    model = joblib.load(path)
    if not MIXED:
        return model.predict_proba
    import pandas

    return lambda rows: model.predict_proba(pandas.DataFrame(rows, columns=model.feature_names_in_))


class Predictor(mosec.Worker):
    def __init__(self):
        super().__init__()
        self.model = load(Path(os.environ["PEER_MODEL"]))

    def deserialize(self, data):
        rows = orjson.loads(data)["instances"]
        return rows if MIXED else np.array(rows, np.float32)

    def forward(self, data):
        if BATCH == 1:
            return self.model(data)
        joined = [row for rows in data for row in rows] if MIXED else np.concatenate(data)
        answers, parts, end = self.model(joined), [], 0
        for rows in data:
            parts.append(answers[end : (end := end + len(rows))])
        return parts

    def serialize(self, data):
        return orjson.dumps({"predictions": data.tolist()})


if __name__ == "__main__":
    server = mosec.Server()
    workers = int(os.environ["PEER_WORKERS"])
    server.append_worker(Predictor, num=workers, max_batch_size=BATCH, max_wait_time=1)
    server.run()
