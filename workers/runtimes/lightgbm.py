"""LightGBM's models, run through the interface that saved them."""

import re
import warnings
from pathlib import Path
from typing import Any

import lightgbm

from workers.errors import Unservable
from workers.runtimes.base import LibraryRuntime
from workers.runtimes.boosters import BoosterRuntime
from workers.signature import Signature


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
    """For each column that was a pandas `category`, its categories.

    The model lists the categories in column order, but not which columns they belong to. Those
    are its categorical features, unless the training named others, or a category was ordered.
    """
    booster = booster_of(model)
    if not (lists := booster.pandas_categorical):
        return {}
    text = booster.model_to_string(num_iteration=1)
    named = re.search(r"^\[categorical_feature: ([\d,]*)\]", text, re.MULTILINE)
    columns = sorted(map(int, filter(None, named[1].split(",")))) if named else []
    if len(columns) != len(lists):
        raise Unservable(
            f"The model has {len(lists)} lists of categories for {len(columns)} categorical "
            "features, and does not say which columns have them: train it with every pandas "
            "`category` column, and no other, as a categorical feature."
        )
    return dict(zip(columns, lists, strict=True))
