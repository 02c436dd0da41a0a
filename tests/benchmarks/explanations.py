"""Explanations beside the shap package, which always runs in this process on one thread."""

import http.client
import json
import shutil
import statistics
import time
import warnings

import numpy as np
from threadpoolctl import threadpool_limits
from xgboost import XGBRegressor

from tests.benchmarks.workloads import forest, logreg, synthetic, xgb
from tests.support.explaining import against, values_of
from tests.support.installation import PARENT
from tests.support.models import compiled, load, load_model
from workers.explain.additive import Additive

SIZES = (1, 100)
ERROR_ROWS = 20
REFERENCE_PATHS = 1000


def _side_by_side(calls, seconds):
    """The median milliseconds of each call. They take turns, three times."""
    times = [[] for _ in calls]
    for _ in range(3):
        for call, own in zip(calls, times, strict=True):
            call()
            deadline = time.perf_counter() + seconds / 3
            while (started := time.perf_counter()) < deadline:
                call()
                own.append(time.perf_counter() - started)
    return [1000 * statistics.median(own) for own in times]


def _alone(make, folder):
    workload = make(folder)
    (folder := folder / f"explain-{make.__name__}").mkdir(exist_ok=True)
    shutil.copy(workload.path, folder)
    return workload, load(folder)


def exact(folder, seconds):
    """Arrays in and arrays out on both sides, against one baseline."""
    import shap

    x, y = synthetic()
    booster = XGBRegressor(n_estimators=200, max_depth=6, random_state=0).fit(x, y)
    x = x.astype("f4").astype("f8")
    models = {"forest": (_alone(forest, folder)[1], "predict_proba", 1)}
    models["xgb regressor"] = load_model(booster), "predict", 0
    for name, (library, method, output) in models.items():
        baseline, width = np.median(x, axis=0, keepdims=True), x.shape[1]
        additive = Additive.of(compiled(library).plan, method, width)
        peer = shap.TreeExplainer(library.model, baseline, feature_perturbation="interventional")
        for size in SIZES:
            starts = iter(np.random.default_rng(0).integers(len(x) - size, size=10**6))

            def ours(rows, baseline=baseline, output=output, additive=additive, width=width):
                outputs = np.full((len(rows), 1), output)
                pair = rows, baseline.repeat(len(rows), axis=0)
                return additive.values(*pair, outputs, np.arange(width), width)

            def theirs(rows, peer=peer):
                return peer.shap_values(rows, check_additivity=False)

            def on_fresh_rows(call, starts=starts, size=size):
                return lambda: call(x[(start := next(starts)) : start + size])

            found = theirs(x[:size]).reshape(size, width, -1)[..., output]
            assert np.median(abs(ours(x[:size])[:, 0] - found)) < 1e-6
            yield name, size, *_side_by_side([on_fresh_rows(ours), on_fresh_rows(theirs)], seconds)


def sampled(roost, folder, seconds):
    """Roost over HTTP. Both have their defaults, and explain the second class's probability."""
    import shap

    for make in (logreg, xgb):
        workload, library = _alone(make, folder)
        rows = np.array(workload.rows)
        baseline = np.median(rows, axis=0, keepdims=True)
        spec = against(*baseline.tolist(), outputIndices=[1])
        endpoint = roost.serve(roost.upload(workload.path, explanationSpec=spec))
        connection = http.client.HTTPConnection("127.0.0.1", roost.port)
        peer = shap.PermutationExplainer(
            lambda x, m=library.model: m.predict_proba(x)[:, 1], baseline, seed=0
        )

        def ours(rows, endpoint=endpoint, connection=connection):
            body = json.dumps({"instances": rows.tolist()})
            headers = {"Authorization": f"Bearer {roost.token}"}
            connection.request("POST", f"/v1/{PARENT}/endpoints/{endpoint}:explain", body, headers)
            return json.loads(connection.getresponse().read())["explanations"]

        def theirs(rows, peer=peer, **options):
            return peer(rows, silent=True, **options).values

        some = rows[: max(SIZES)]
        truth = theirs(some[:ERROR_ROWS], max_evals=REFERENCE_PATHS * (2 * rows.shape[1] + 1))
        answers = [values_of(each["attributions"][0]) for each in ours(some[:ERROR_ROWS])]
        errors = [
            np.linalg.norm(found - truth) / np.linalg.norm(truth)
            for found in (np.array(answers), theirs(some[:ERROR_ROWS]))
        ]
        for size in SIZES:
            calls = [lambda call=call, rows=some[:size]: call(rows) for call in (ours, theirs)]
            yield make.__name__, size, *_side_by_side(calls, seconds), *errors


def quietly(rows):
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        yield from rows
