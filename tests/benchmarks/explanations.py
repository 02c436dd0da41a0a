"""Explanations beside their peers. Both sides have one thread, and one baseline: the median row."""

import os
import shutil
import socket
import statistics
import subprocess
import warnings
from contextlib import contextmanager
from functools import partial
from multiprocessing import Pipe

import joblib
import numpy as np
import orjson
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from threadpoolctl import threadpool_limits
from xgboost import XGBRegressor

from tests.benchmarks import explainers
from tests.benchmarks.explainers import OUTPUT, timed
from tests.benchmarks.libraries import is_mixed
from tests.benchmarks.workloads import synthetic
from tests.support.explaining import against, values_of
from tests.support.installation import PARENT
from tests.support.models import compiled, load, load_model
from workers.explain.additive import Additive
from workers.explain.spec import SampledShapley

EXACT = ("forest", "xgb", "wide", "deep", "classes")
SAMPLED = (
    *("logreg", "xgb", "wide", "classes", "mixed_logreg", "mixed_bayes", "neighbours"),
    *("mlp", "onnx_trees", "predictor", "dense", "torch"),
)
"""A forest is not among them, since its probability is always explained exactly."""

GRADIENTS = {
    "dense": {"script": explainers.tensorflow_script, "XLA": explainers.tensorflow_xla},
    "torch": {"script": explainers.pytorch_script, "Captum": explainers.captum},
}
PATHS = SampledShapley().path_count
REFERENCE_PATHS = 100


def _sizes(name):
    return 1, 10 if name in ("wide", "deep") else 100


def _side_by_side(timers, seconds, rounds):
    """The median milliseconds of each, in turns. A timer gives an answer and some times."""
    turns = [[timer(seconds / 3)[1] for timer in timers] for _ in range(rounds)]
    return [1000 * statistics.median(np.concatenate(own)) for own in zip(*turns, strict=True)]


def _summed(name, workload, folder):
    """A label, and a model whose output is a sum of trees, which a booster's probability is not."""
    rows, labels = np.array(workload.rows), workload.expected.argmax(axis=1)
    if name == "xgb":
        model = XGBRegressor(n_estimators=200, max_depth=6, random_state=0).fit(*synthetic())
    elif name == "wide":
        model = XGBRegressor(n_estimators=100, max_bin=32, random_state=0).fit(rows, labels)
    elif name == "classes":
        return "classes forest", load_model(
            RandomForestClassifier(random_state=0).fit(rows, labels)
        )
    else:
        (folder := folder / f"explain-{name}").mkdir(exist_ok=True)
        shutil.copy(workload.path, folder)
        return name, load(folder)
    return f"{name} regressor", load_model(model)


def exact(name, workload, folder, *timing):
    """In this process, from arrays to arrays, for every output and on fresh rows each call."""
    import shap

    label, library = _summed(name, workload, folder)
    x, classes = np.array(workload.rows, "f4").astype("f8"), library.signature.classes
    baseline, width = np.median(x, axis=0, keepdims=True), x.shape[1]
    additive = Additive.of(compiled(library).plan, "predict_proba" if classes else "predict", width)
    peer = shap.TreeExplainer(library.model, baseline, feature_perturbation="interventional")
    random = np.random.default_rng(0)

    def ours(rows):
        outputs = np.arange(len(classes or [0]))[None].repeat(len(rows), axis=0)
        pair = rows, baseline.repeat(len(rows), axis=0)
        return additive.values(*pair, outputs, np.arange(width), width)

    def theirs(rows):
        return peer.shap_values(rows, check_additivity=False)

    def timer(call, size):
        starts = iter(random.integers(len(x) - size, size=10**6).tolist())
        return partial(timed, lambda: call(x[(start := next(starts)) : start + size]))

    for size in _sizes(name):
        found = theirs(x[:size]).reshape(size, width, -1).transpose(0, 2, 1)
        assert _distance(ours(x[:size]), found) < 1e-2
        yield label, size, *_side_by_side([timer(ours, size), timer(theirs, size)], *timing)


def _distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@contextmanager
def peer_in(python):
    """A timer of `explainers`, which takes a recipe, rows and seconds."""
    ours, theirs = Pipe()
    command = [python, "-W", "ignore", "-m", explainers.__name__, str(theirs.fileno())]
    settings = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "TF_CPP_MIN_LOG_LEVEL": "3"}

    def timer(recipe, rows, seconds=0):
        ours.send((recipe, rows, seconds))
        return ours.recv()

    with subprocess.Popen(command, env=os.environ | settings, pass_fds=[theirs.fileno()]) as peer:
        theirs.close()
        try:
            yield timer
        finally:
            peer.kill()


@contextmanager
def _served(roost, workload, baseline, **parameters):
    """A timer of Roost over HTTP, with its client's JSON, which takes instances and seconds."""
    spec = against(baseline, outputIndices=[OUTPUT], **parameters)
    endpoint = roost.serve(roost.upload(workload.path, explanationSpec=spec))
    head = (
        f"POST /v1/{PARENT}/endpoints/{endpoint}:explain HTTP/1.1\r\nHost: 127.0.0.1\r\n"
        f"Authorization: Bearer {roost.token}\r\nContent-Length: %d\r\n\r\n%s"
    ).encode()

    def ask(connection, replies, instances):
        """`http.client` would take longer over a reply's head than Roost over a small model."""
        body = orjson.dumps({"instances": instances})
        connection.sendall(head % (len(body), body))
        lines = dict(line.lower().split(b" ", 1) for line in iter(replies.readline, b"\r\n"))
        return orjson.loads(replies.read(int(lines[b"content-length:"])))

    def timer(instances, seconds=0):
        with socket.create_connection(("127.0.0.1", roost.port)) as own, own.makefile("rb") as file:
            reply, times = timed(partial(ask, own, file, instances), seconds)
        assert "explanations" in reply, reply
        return np.array([values_of(e["attributions"][0]) for e in reply["explanations"]]), times

    yield timer
    roost.run_json("undeploy", endpoint)


def _as_numbers(workload):
    """The rows with codes for text, their median, that as an instance, and what the codes mean."""
    frame, columns = pd.DataFrame(workload.rows), []
    if is_mixed(workload.path):
        frame.columns = joblib.load(workload.path).feature_names_in_
        for name in frame.columns:
            categories = ()
            if frame[name].dtype != float:
                frame[name], categories = frame[name].factorize()
            columns.append((name, tuple(categories)))
    median = frame.quantile(0.5, interpolation="lower").tolist()
    spelled = [own[int(at)] if own else at for at, (_, own) in zip(median, columns, strict=False)]
    return frame.to_numpy(float), tuple(median), spelled or median, tuple(columns)


def sampled(roost, peer, name, workload, *timing):
    """With as many paths on both sides. Yields the rows, both times and both errors."""
    rows, baseline, instance, columns = _as_numbers(workload)

    def recipe(model, paths=PATHS):
        return explainers.permutations, model, baseline, paths, columns

    def seconds_with(model):
        peer(recipe(model), rows[:1])
        return min(peer(recipe(model), rows[:1], 0.1)[1])

    model = min(workload.peer_models, key=seconds_with)
    with _served(roost, workload, instance) as ours:
        few = _sizes(name)[-1] // 10
        truth, _ = peer(recipe(model, REFERENCE_PATHS), rows[:few])
        answers = ours(workload.rows[:few]), peer(recipe(model), rows[:few])
        errors = [_distance(found, truth) for found, _ in answers]
        assert errors[0] < 2 * errors[1], errors
        for size in _sizes(name):
            timers = partial(ours, workload.rows[:size]), partial(peer, recipe(model), rows[:size])
            yield size, *_side_by_side(timers, *timing), *errors


def gradients(roost, peer, name, workload, *timing):
    """Yields the rows, both times, and which peer was the quickest."""
    rows, baseline, instance, _ = _as_numbers(workload)
    with _served(roost, workload, instance, integratedGradientsAttribution={}) as ours:
        for size in _sizes(name):
            timers = [partial(ours, workload.rows[:size])] + [
                partial(peer, (make, workload.path, baseline), rows[:size])
                for make in GRADIENTS[name].values()
            ]
            found, *expected = (timer()[0] for timer in timers)
            assert all(_distance(found, each) < 1e-3 for each in expected)
            own, *others = _side_by_side(timers, *timing)
            yield size, own, *min(zip(others, GRADIENTS[name], strict=True))


def quietly(rows):
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield from rows
