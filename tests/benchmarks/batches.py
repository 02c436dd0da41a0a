"""A batch job over a file, beside a pandas script that makes the library's quickest call."""

import statistics
import time
from functools import partial
from pathlib import Path

import joblib
import pandas as pd
import psutil

from tests.benchmarks.footprint import peak_mb, pss_mb, seconds_of
from tests.benchmarks.libraries import is_mixed
from tests.support.environments import run_outside

POLL_S = 0.05
_EACH_FORMAT = {"parquet": 2_000_000, "csv": 1_000_000, "jsonl": 500_000}
ROWS = {
    "logreg": _EACH_FORMAT,
    "xgb": _EACH_FORMAT,
    "wide": {"parquet": 30_000},
    "classes": {"parquet": 500_000},
    "neighbours": {"parquet": 500_000},
    **{
        name: {"parquet": 1_000_000}
        for name in ("mixed_logreg", "mixed_bayes", "predictor", "mlp", "dense", "torch")
    },
}
"""By model and format."""


def _run_job(roost, model, source, output):
    form = source.suffix[1:]
    destination = {"outputUriPrefix": output.as_uri()}
    request = {
        "displayName": "job",
        "model": model,
        "inputConfig": {"instancesFormat": form, "gcsSource": {"uris": [source.as_uri()]}},
        "outputConfig": {"predictionsFormat": form, "gcsDestination": destination},
        "instanceConfig": {"keyField": "id"},
    }
    job = roost.call("POST", "batchPredictionJobs", request)
    while "endTime" not in job:
        time.sleep(POLL_S)
        job = roost.call("GET", f"{roost.url}/v1/{job['name']}")
    assert "error" not in job, job["error"]
    return job["outputInfo"]["gcsOutputDirectory"].removeprefix("file://")


def compare(roost, python, workload, form, rows, folder, rounds):
    """Seconds and megabytes, for Roost and then for the script. Memory has a run of its own."""
    script = partial(run_outside, python, "pandas_batch.py", PYTHONPATH=str(Path.cwd()))
    source, expected = folder / f"rows.{form}", folder / f"expected.{form}"
    names = [f"f{at}" for at in range(len(workload.rows[0]))]
    if is_mixed(workload.path):
        names = joblib.load(workload.path).feature_names_in_
    pd.DataFrame(workload.rows, columns=names).to_pickle(sample := folder / "sample.pickle")
    script("make", sample, rows, source)
    has_labels = workload.method == "predict_proba"
    declared = {"signature": {"inputs": [{"name": name} for name in names]}}
    model = roost.upload(workload.path, **declared if has_labels and form != "parquet" else {})
    ours = partial(_run_job, roost, model, source, folder / "predictions")
    command = "label" if has_labels else "score"
    theirs = partial(script, command, workload.peer_models[0], source, expected)

    def scripts():
        return [each for each in psutil.Process().children() if str(python) in each.cmdline()]

    idle, their_mb = pss_mb(roost), peak_mb(scripts, theirs)
    script("compare", ours(), expected)
    our_mb = peak_mb(roost.processes, ours) - idle
    pairs = [[seconds_of(each) for each in (ours, theirs)] for _ in range(rounds)]
    our_s, their_s = map(statistics.median, zip(*pairs, strict=True))
    return our_s, our_mb, their_s, their_mb
