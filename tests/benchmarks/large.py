"""A model of a gigabyte, from its file to its first answer."""

import hashlib
import os
import shutil
import subprocess
import sys

import numpy as np
from sklearn.neighbors import KNeighborsRegressor

from endpoints.names import DEFAULT_LOCATION, DEFAULT_PROJECT, Parent
from roost.cli.upload import uri_of
from roost.client import Client
from tests.benchmarks.footprint import peak_mb, pss_mb, seconds_of
from tests.support.models import dump

GIGABYTE = 10**9
FEATURES = 1000
_ANSWER = f"import joblib, sys; joblib.load(sys.argv[1]).predict([[0.5] * {FEATURES}])"


def _copy_safely(source, target):
    """The least that keeping a file takes: its digest, and a copy that is on the disk."""
    with source.open("rb") as file:
        hashlib.file_digest(file, "sha256")
    with shutil.copy(source, target).open("rb") as copy:
        os.fsync(copy.fileno())


def measure(roost, folder):
    """Yields a label and a figure for each measurement."""
    x = np.random.default_rng(0).random((GIGABYTE // 8 // FEATURES, FEATURES))
    model = KNeighborsRegressor(algorithm="brute").fit(x, x[:, 0])
    path, expected = dump(model, folder / "large.joblib"), model.predict(x[:1])
    os.sync()
    keeping = seconds_of(lambda: _copy_safely(path, folder / "copy"))
    yield "To hash, copy and sync it", f"{keeping:.1f} s"
    loading = seconds_of(lambda: subprocess.run([sys.executable, "-c", _ANSWER, path], check=True))
    yield "Its library's load and first answer, in a fresh process", f"{loading:.1f} s"
    yield "The floor: both of those", f"{keeping + loading:.1f} s"

    def deploy():
        roost.run_json("deploy", path, "--endpoint", "large")
        np.testing.assert_allclose(roost.predict("large", x[:1].tolist()), expected)

    yield "`roost deploy`, to its first answer", f"{seconds_of(deploy):.1f} s"
    client = Client(Parent(DEFAULT_PROJECT, DEFAULT_LOCATION), url=roost.url, token=roost.token)
    yield "Its upload alone", f"{seconds_of(lambda: uri_of(client, str(path))):.1f} s"
    roost.run_json("undeploy", "large", "--all")
    idle = pss_mb(roost)
    yield (
        "Memory that a deploy adds at its peak, PSS",
        f"{peak_mb(roost.processes, deploy) - idle:,.0f} MB",
    )
