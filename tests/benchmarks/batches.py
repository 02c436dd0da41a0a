"""A batch job over a file, beside a pandas script that calls the library."""

import statistics
import time
from functools import partial
from importlib.metadata import version

import numpy as np
import psutil

from tests.benchmarks.footprint import peak_mb, pss_mb, seconds_of
from tests.support.environments import environment_with, run_outside

POLL_S = 0.05
ROWS = {"parquet": 5_000_000, "csv": 1_000_000, "jsonl": 500_000}


def peer_python(folder):
    same = ("numpy", "pandas", "scikit-learn", "xgboost-cpu")
    return environment_with(folder, "pyarrow", *(f"{name}=={version(name)}" for name in same))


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


def compare(roost, python, workload, form, folder, rounds):
    """Seconds and megabytes, for Roost and then for the script. Memory has a run of its own."""
    script = partial(run_outside, python, "pandas_batch.py")
    source, expected = folder / f"rows.{form}", folder / f"expected.{form}"
    np.save(sample := folder / "sample.npy", np.array(workload.rows))
    script("make", sample, ROWS[form], source)
    columns = [{"name": f"f{at}"} for at in range(len(workload.rows[0]))]
    model = roost.upload(workload.path, signature={"inputs": columns})
    ours = partial(_run_job, roost, model, source, folder / "predictions")
    theirs = partial(script, "predict", workload.path, source, expected)

    def scripts():
        return [each for each in psutil.Process().children() if str(python) in each.cmdline()]

    idle, their_mb = pss_mb(roost), peak_mb(scripts, theirs)
    script("compare", ours(), expected)
    our_mb = peak_mb(roost.processes, ours) - idle
    pairs = [[seconds_of(each) for each in (ours, theirs)] for _ in range(rounds)]
    our_s, their_s = map(statistics.median, zip(*pairs, strict=True))
    return our_s, our_mb, their_s, their_mb
