"""LightGBM's models, run through the interface that saved them."""

import re
import reprlib
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from workers.errors import Unservable
from workers.runtimes import openmp
from workers.runtimes.base import LibraryRuntime
from workers.runtimes.boosters import BoosterRuntime
from workers.signature import Field, Signature

with openmp.needed():
    import lightgbm

SPLITS_ON = "exact midpoints"


def load(path: Path, threads: int) -> LibraryRuntime:
    return wrap(lightgbm.Booster(model_str=path.read_text("utf-8")), threads)


def wrap(model: Any, threads: int) -> LibraryRuntime:
    return LightgbmRuntime(model, booster_of(model), threads)


def booster_of(model: Any) -> Any:
    return model if isinstance(model, lightgbm.Booster) else model.booster_


def default_rounds(model: Any) -> int:
    booster = booster_of(model)
    return int(
        booster.best_iteration if booster.best_iteration > 0 else booster.current_iteration()
    )


class LightgbmRuntime(BoosterRuntime):
    name = "lightgbm"

    def _columns(self) -> tuple[list[Any] | None, int]:
        names = self.booster.feature_name()
        made_up = names == [f"Column_{at}" for at in range(len(names))]
        return None if made_up else names, len(names)

    def _rounds(self) -> tuple[int, int]:
        return default_rounds(self.model), self.booster.current_iteration()

    def _check_categories(self, fields: Sequence[Field]) -> None:
        lists = self.booster.pandas_categorical or []
        if [list(field.categories or ()) for field in fields if field.categorical] != lists:
            raise Unservable(
                f"The model has these lists of categories, {reprlib.repr(lists)}: declare with "
                "--signature which columns have them, and give no other column any."
            )

    def _check_overrides(self, signature: Signature) -> None:
        super()._check_overrides(signature)
        if signature.missing is not None:
            raise Unservable(
                "LightGBM takes no number for missing, so `missing` cannot be declared."
            )
        warnings.filterwarnings("ignore", "X does not have valid feature names")

    def _call(self, method: str, rows: Any) -> Any:
        first, end = self.signature.rounds or (0, 0)
        options = {
            "start_iteration": first,
            "num_iteration": end - first,
            "num_threads": self.threads,
        }
        return getattr(self.model, method)(rows, **options)


def categories_of(model: Any) -> dict[int, list[Any] | None]:
    """For each column that was a pandas `category`, its categories. Empty, if in doubt.

    The model lists the categories in column order, but not which columns they belong to. Those
    are its categorical features, unless the training named others, or a category was ordered.
    """
    booster = booster_of(model)
    if not (lists := booster.pandas_categorical):
        return {}
    text = booster.model_to_string(num_iteration=1)
    named = re.search(r"^\[categorical_feature: ([\d,]*)\]", text, re.MULTILINE)
    columns = sorted(map(int, filter(None, named[1].split(",")))) if named else []
    codes_seen = text.partition("\nfeature_infos=")[2].partition("\n")[0].split()
    fits = len(columns) == len(lists) and all(
        int(code) < len(categories)
        for column, categories in zip(columns, lists, strict=True)
        for code in re.findall(r"-?\d+", codes_seen[column])
    )
    return dict(zip(columns, lists, strict=True)) if fits else {}


def splits_of(model: Any, most_trees: int) -> Iterator[tuple[int, float]]:
    """The column and threshold of each split."""
    text = booster_of(model).model_to_string(num_iteration=most_trees)
    columns, thresholds = (
        " ".join(re.findall(rf"^{key}=(.*)", text, re.MULTILINE)).split()
        for key in ("split_feature", "threshold")
    )
    # It stores the number next above the midpoint.
    midpoints = np.nextafter(np.array(thresholds, float), -np.inf)
    return zip(map(int, columns), midpoints.tolist(), strict=True)


def check_inside_pipeline(model: Any) -> None:
    if booster_of(model).pandas_categorical and not categories_of(model):
        raise Unservable(
            "LightGBM does not say which of its columns were pandas' `category`: train the "
            "pipeline with each of those, and no other, as an unordered categorical feature."
        )
