"""Each library's quickest call, from rows to probabilities. It runs in the peers' environments."""

import os

import numpy as np


def is_mixed(path):
    """Whether the model's rows have text in them."""
    return "mixed" in path.name


def _tensorflow(path, threads):
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(threads)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    model = tf.saved_model.load(str(path))
    call = model.signatures["serving_default"]
    return lambda rows, _alive=model: call(x=tf.constant(rows))["output_0"].numpy()


def _pytorch(path, threads):
    import torch

    torch.set_num_threads(threads)
    model = torch.jit.freeze(torch.jit.load(path).eval())
    return torch.inference_mode()(lambda rows: model(torch.from_numpy(rows)).numpy())


def _onnx(path, threads):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options)
    return lambda rows: session.run(["y"], {"x": rows})[0]


def _every_class(shares):
    return shares if shares.ndim == 2 else np.stack([1 - shares, shares], axis=1)


def _xgboost(path, threads):
    import xgboost

    booster = xgboost.Booster({"nthread": threads}, model_file=path)
    return lambda rows: _every_class(booster.inplace_predict(rows))


def _lightgbm(path, threads):
    import lightgbm

    booster = lightgbm.Booster(model_file=path)
    return lambda rows: booster.predict(rows, num_threads=threads)


def _pickled(path, threads):
    import joblib

    model = joblib.load(path)
    if not is_mixed(path):
        return model.predict_proba
    import pandas

    return lambda rows: model.predict_proba(pandas.DataFrame(rows, columns=model.feature_names_in_))


def load(path, threads=1):
    by_suffix = {"": _tensorflow, ".pt": _pytorch, ".onnx": _onnx, ".ubj": _xgboost}
    return (by_suffix | {".txt": _lightgbm}).get(path.suffix, _pickled)(path, threads)
