"""A pickle, which may hold an estimator or a bare booster."""

import sys
import warnings
from pathlib import Path

import joblib
from sklearn.exceptions import InconsistentVersionWarning

from workers.runtimes.base import LibraryRuntime, Unservable
from workers.runtimes.sklearn import EstimatorRuntime


def load(path: Path, threads: int) -> LibraryRuntime:
    sys.dont_write_bytecode = True  # The artifact is immutable.
    sys.path.append(str(path.parent))  # For the classes that were shipped beside the model.
    try:
        # Under another version a pickle may load, and then answer differently.
        with warnings.catch_warnings(action="error", category=InconsistentVersionWarning):
            model = joblib.load(path)
    except InconsistentVersionWarning as mismatch:
        saved, installed = mismatch.original_sklearn_version, mismatch.current_sklearn_version
        raise Unservable(
            f"{path.name} was saved by scikit-learn {saved} and the worker has {installed}: "
            f"train it with {installed}, or install scikit-learn=={saved} beside Roost."
        ) from None

    if type(model).__module__ == "xgboost.core":
        from workers.runtimes.xgboost import BoosterRuntime

        return BoosterRuntime(model, threads)
    return EstimatorRuntime(model, threads)
