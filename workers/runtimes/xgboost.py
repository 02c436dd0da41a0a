"""XGBoost's models, run through the interface that saved them."""

import json
import math
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import xgboost
from msgspec.structs import replace

from workers.errors import Unservable
from workers.runtimes.base import LibraryRuntime
from workers.runtimes.boosters import BoosterRuntime

_WRAPPERS = {
    "classifier": xgboost.XGBClassifier,
    "regressor": xgboost.XGBRegressor,
    "ranker": xgboost.XGBRanker,
}
_LABELLING = ("binary:hinge", "multi:softmax")
"""Objectives whose output is a class's number."""
SPLITS_ON = "values"


def load(path: Path, threads: int, bare: bool = False) -> LibraryRuntime:
    content = bytearray(path.read_bytes())  # Given a path, XGBoost trusts the suffix.
    try:
        booster = xgboost.Booster(model_file=content)
    except xgboost.core.XGBoostError as error:
        cause = re.sub(r"^\[[\d:]+\] \S+:\d+: ", "", str(error))  # A time and a C++ source line.
        raise ValueError(cause) from None
    saved_by = json.loads(booster.attr("scikit_learn") or "{}")
    wrapper = saved_by.get("_estimator_type") or saved_by.get("type", "")[3:].lower()
    if bare or wrapper not in _WRAPPERS:
        return wrap(booster, threads)
    model = _WRAPPERS[wrapper]()
    model.load_model(content)
    return wrap(model, threads)


def wrap(model: Any, threads: int) -> LibraryRuntime:
    return XgboostRuntime(model, threads)


def booster_of(model: Any) -> Any:
    return model if isinstance(model, xgboost.Booster) else model.get_booster()


def default_rounds(model: Any) -> int:
    """A wrapper stops at its best round, and a bare booster uses all."""
    booster = booster_of(model)
    best = (
        None if booster is model or model.booster == "gblinear" else booster.attr("best_iteration")
    )
    return int(booster.num_boosted_rounds() if best is None else int(best) + 1)


class XgboostRuntime(BoosterRuntime):
    name = "xgboost"

    def __init__(self, model: Any, threads: int) -> None:
        super().__init__(model, booster_of(model), threads)
        self.booster.set_param({"nthread": threads})
        marker = getattr(model, "missing", None)
        if marker is not None and not math.isnan(marker):
            self.signature = replace(self.signature, missing=float(marker))
        learner = json.loads(self.booster.save_config())["learner"]
        if learner["objective"]["name"] in _LABELLING and not self.signature.classes:
            count = max(2, int(learner["learner_model_param"]["num_class"]))
            self.signature = replace(self.signature, classes=tuple(range(count)))

    def _columns(self) -> tuple[list[Any] | None, int]:
        return self.booster.feature_names, self.booster.num_features()

    def _rounds(self) -> tuple[int, int]:
        return default_rounds(self.model), self.booster.num_boosted_rounds()

    def _call(self, method: str, rows: Any) -> Any:
        rounds, marker = self.signature.rounds, self.signature.missing
        missing = math.nan if marker is None else marker
        whole = rounds == (0, default_rounds(self.model))
        options: Any = {"validate_features": False} | ({} if whole else {"iteration_range": rounds})
        if self.model is self.booster:
            matrix = xgboost.DMatrix(rows, missing=missing, nthread=self.threads)
            return self.booster.predict(matrix, **options)
        self.model.missing = missing
        return getattr(self.model, method)(rows, **options)


def categories_of(model: Any) -> dict[int, list[Any] | None]:
    """For each categorical column its categories, or None if they are not stored, or not whole."""
    tables = _category_tables(model)
    return {column: table and _read_table(table) for column, table in tables.items()}


def splits_of(model: Any, most_trees: int) -> Iterator[tuple[int, float]]:
    """The column and threshold of each split."""
    ensemble = json.loads(booster_of(model).save_raw("json"))["learner"]["gradient_booster"]
    for tree in ensemble.get("gbtree", ensemble)["model"].get("trees", [])[:most_trees]:
        thresholds = np.array(tree["split_conditions"], np.float32).tolist()
        nodes = zip(tree["split_indices"], thresholds, tree["left_children"], strict=True)
        yield from ((column, threshold) for column, threshold, left in nodes if left >= 0)


def check_inside_pipeline(model: Any) -> None:
    """Inside a pipeline the library looks categories up by name, so nothing can be declared."""
    if any(table and _read_table(table) is None for table in _category_tables(model).values()):
        raise Unservable(
            "This XGBoost stored non-ASCII category names cut short, and mixes them up: train the "
            "pipeline with XGBoost 3.4 or later, or deploy the booster alone with its categories."
        )


def _category_tables(model: Any) -> dict[int, Any]:
    booster = booster_of(model)
    columns = [at for at, kind in enumerate(booster.feature_types or ()) if kind == "c"]
    if not columns:
        return {}
    ensemble = json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]
    tables = ensemble.get("gbtree", ensemble)["model"].get("cats", {}).get("enc")
    return {at: tables[at] if tables and tables[at]["values"] else None for at in columns}


def _read_table(table: dict[str, list[int]]) -> list[Any] | None:
    if "offsets" not in table:
        return table["values"]
    text = bytes(byte & 0xFF for byte in table["values"])
    # Before 3.4 the offsets counted characters, so that many bytes were kept, and no more.
    if not text.isascii() and tuple(map(int, xgboost.__version__.split(".")[:2])) < (3, 4):
        return None
    try:
        return [text[start:end].decode() for start, end in pairwise(table["offsets"])]
    except UnicodeDecodeError:
        return None
