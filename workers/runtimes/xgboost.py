"""XGBoost's own files, run through the interface that saved them."""

import json
import re
from pathlib import Path

import xgboost

from workers.runtimes.base import LibraryRuntime, Unservable
from workers.runtimes.sklearn import EstimatorRuntime, numeric_columns
from workers.signature import Signature
from workers.tensors import NUMBERS, Tensors

_WRAPPERS = {
    "classifier": xgboost.XGBClassifier,
    "regressor": xgboost.XGBRegressor,
    "ranker": xgboost.XGBRanker,
}


def load(path: Path, threads: int) -> LibraryRuntime:
    content = bytearray(path.read_bytes())  # Given a path, XGBoost trusts the suffix.
    try:
        booster = xgboost.Booster(model_file=content)
    except xgboost.core.XGBoostError as error:
        cause = re.sub(r"^\[[\d:]+\] \S+:\d+: ", "", str(error))  # A time and a C++ source line.
        raise ValueError(cause) from None
    wrapper = json.loads(booster.attr("scikit_learn") or "{}").get("_estimator_type")
    if wrapper not in _WRAPPERS:
        return BoosterRuntime(booster, threads)
    _refuse_categories(booster)
    model = _WRAPPERS[wrapper]()
    model.load_model(content)
    return EstimatorRuntime(model, threads)


class BoosterRuntime(LibraryRuntime):
    """A bare booster: its objective's output, from all of its trees."""

    name = "xgboost"

    def __init__(self, booster: xgboost.Booster, threads: int) -> None:
        _refuse_categories(booster)
        booster.set_param({"nthread": threads})
        self.model = booster
        self.libraries = {"xgboost": xgboost.__version__}
        self._threads = threads
        self._names = booster.feature_names
        self.signature = Signature(
            interface="xgboost.Booster",
            layout="columns",
            inputs=numeric_columns(self._names, booster.num_features()),
            named=self._names is not None,
            methods={"predict": ()},
            independent_rows=True,
        )

    def run(self, method: str, inputs: Tensors) -> Tensors:
        rows = xgboost.DMatrix(inputs[NUMBERS], feature_names=self._names, nthread=self._threads)
        return {"output": self.model.predict(rows)}


def _refuse_categories(booster: xgboost.Booster) -> None:
    # A caller's number would be read as a category's code, which is rarely what it means.
    if "c" in (booster.feature_types or ()):
        raise Unservable("The model has categorical columns, and Roost takes only numeric ones.")
