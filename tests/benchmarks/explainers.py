"""The peers of explanations, in a process of their own, on one thread.

Each is made from a model's path and a baseline, and explains the second output of some rows.
Run as `python -m tests.benchmarks.explainers FD`, where FD is a connection to the benchmark.
"""

import sys
import time
from functools import cache
from multiprocessing.connection import Connection

import numpy as np

from tests.benchmarks.libraries import load

OUTPUT = 1
STEPS = 50


def timed(call, seconds):
    """Its last answer, and the seconds of each call."""
    times, deadline = [], time.perf_counter() + seconds
    while (started := time.perf_counter()) < deadline or not times:
        answer = call()
        times.append(time.perf_counter() - started)
    return answer, times


def permutations(path, baseline, paths, columns):
    """shap takes only numbers, so text comes as codes. `columns` has any names and categories."""
    import shap

    model = load(path)

    def score(rows):
        if not columns:
            return model(rows.astype(np.float32))[:, OUTPUT]
        frame = {
            name: np.array(categories, object)[values.astype(int)] if categories else values
            for (name, categories), values in zip(columns, rows.T, strict=True)
        }
        return model(frame)[:, OUTPUT]

    explainer = shap.PermutationExplainer(score, np.array([baseline]), seed=0)
    evaluations = paths * (2 * len(baseline) + 1)
    return lambda rows: explainer(rows, max_evals=evaluations, silent=True).values


def _gauss_legendre():
    points, weights = np.polynomial.legendre.leggauss(STEPS)
    return np.float32([(points + 1) / 2, weights / 2])[..., None, None]


def tensorflow_script(path, baseline, compiled=False):
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    model, start = tf.saved_model.load(str(path)), np.float32(baseline)
    shares, weights = _gauss_legendre()

    @tf.function(jit_compile=compiled)
    def explain(rows):
        points = tf.reshape(start + shares * (rows - start), (-1, len(start)))
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(points)
            scores = model.signatures["serving_default"](x=points)["output_0"][:, OUTPUT]
        slopes = tf.reshape(tape.gradient(scores, points), (STEPS, *rows.shape))
        return (rows - start) * tf.reduce_sum(slopes * weights, axis=0)

    return lambda rows: explain(np.float32(rows)).numpy()


def tensorflow_xla(path, baseline):
    return tensorflow_script(path, baseline, compiled=True)


def _frozen(path):
    import torch

    return torch, torch.jit.freeze(torch.jit.load(path).eval())


def pytorch_script(path, baseline):
    torch, model = _frozen(path)
    start, (shares, weights) = torch.tensor(baseline), torch.from_numpy(_gauss_legendre())

    def explain(rows):
        change = torch.from_numpy(np.float32(rows)) - start
        points = (start + shares * change).requires_grad_()
        (slopes,) = torch.autograd.grad(model(points.flatten(0, 1))[:, OUTPUT].sum(), points)
        return (change * (slopes * weights).sum(0)).numpy()

    return explain


def captum(path, baseline):
    from captum.attr import IntegratedGradients

    torch, model = _frozen(path)
    method, start = IntegratedGradients(model), torch.tensor([baseline])
    return lambda rows: method.attribute(
        torch.from_numpy(np.float32(rows)), start, OUTPUT, n_steps=STEPS
    ).numpy()


def _serve(connection):
    made = cache(lambda make, *settings: make(*settings))
    while order := connection.recv():
        recipe, rows, seconds = order
        connection.send(timed(lambda recipe=recipe, rows=rows: made(*recipe)(rows), seconds))


if __name__ == "__main__":
    _serve(Connection(int(sys.argv[1])))
