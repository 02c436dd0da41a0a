"""A model of a gigabyte, from its file to its first answer."""

import hashlib
import os
import shutil

import numpy as np
from sklearn.neighbors import KNeighborsRegressor

from tests.benchmarks.footprint import peak_mb, pss_mb, seconds_of
from tests.support.models import dump

GIGABYTE = 10**9


def _copy_safely(source, target):
    """The least that keeping a file takes: its digest, and a copy that is on the disk."""
    with source.open("rb") as file:
        hashlib.file_digest(file, "sha256")
    with shutil.copy(source, target).open("rb") as copy:
        os.fsync(copy.fileno())


def measure(roost, folder):
    """Yields a label and a figure for each measurement."""
    x = np.random.default_rng(0).random((GIGABYTE // 8 // 1000, 1000))
    model = KNeighborsRegressor(algorithm="brute").fit(x, x[:, 0])
    path, expected = dump(model, folder / "large.joblib"), model.predict(x[:1])
    os.sync()
    yield (
        "To hash, copy and sync it",
        f"{seconds_of(lambda: _copy_safely(path, folder / 'copy')):.1f} s",
    )

    def deploy():
        roost.run_json("deploy", path, "--endpoint", "large")
        np.testing.assert_allclose(roost.predict("large", x[:1].tolist()), expected)

    yield "`roost deploy`, to its first answer", f"{seconds_of(deploy):.1f} s"
    roost.run_json("undeploy", "large", "--all")
    idle = pss_mb(roost)
    yield (
        "Memory that a deploy adds at its peak, PSS",
        f"{peak_mb(roost.processes, deploy) - idle:,.0f} MB",
    )
