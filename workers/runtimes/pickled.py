"""A pickle or a skops file, which may hold an estimator or a bare booster."""

import warnings
from importlib import import_module
from pathlib import Path
from typing import Any

import joblib

from workers.errors import Unservable
from workers.formats import recognise
from workers.runtimes import openmp
from workers.runtimes.base import LibraryRuntime
from workers.runtimes.sklearn import EstimatorRuntime
from workers.runtimes.tracing import library_of


def load(path: Path, threads: int) -> LibraryRuntime:
    with warnings.catch_warnings(), openmp.needed():
        # Under another version a pickle may load, and then answer differently.
        warnings.filterwarnings("error", "Trying to unpickle estimator")
        try:
            model = _read_skops(path) if recognise(path) == "skops" else joblib.load(path)
        except UserWarning as mismatch:
            versions = str(mismatch).partition(". This might")[0]
            raise Unservable(f"{versions}: make requirements.txt name the first.") from None
    if library_of(model) in ("xgboost", "lightgbm"):
        runtime: LibraryRuntime = import_module(f"workers.runtimes.{library_of(model)}").wrap(
            model, threads
        )
        return runtime
    return EstimatorRuntime(model, threads)


def _read_skops(path: Path) -> Any:
    from skops import io

    return io.load(path, trusted=io.get_untrusted_types(file=path))  # No less than a pickle is.
