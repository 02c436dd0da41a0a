"""Anything with scikit-learn's estimator interface, XGBoost's wrappers included."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import scipy.sparse
import sklearn

from workers.runtimes.base import LibraryRuntime, Unservable
from workers.signature import Field, Signature
from workers.tensors import NUMBERS, Tensors, of_objects

METHODS = (
    "predict",
    "predict_proba",
    "predict_log_proba",
    "decision_function",
    "score_samples",
    "transform",
)


class EstimatorRuntime(LibraryRuntime):
    def __init__(self, model: Any, threads: int) -> None:
        methods = [method for method in METHODS if hasattr(model, method)]
        if not methods:
            raise Unservable(f"The file holds a {type(model).__name__}, which cannot predict.")
        parts = list(_parts(model))
        for part in parts:
            if _library(part) == "xgboost" and hasattr(part, "n_jobs"):
                part.set_params(n_jobs=threads)
            elif hasattr(part, "n_jobs"):
                part.n_jobs = 1  # joblib's pool costs milliseconds a call, and reorders sums.

        self.model = model
        self.name = "xgboost" if _library(model) == "xgboost" else "scikit-learn"
        self.libraries = {"scikit-learn": sklearn.__version__}
        if any(_library(part) == "xgboost" for part in parts):
            self.libraries["xgboost"] = sys.modules["xgboost"].__version__
        self._names = getattr(model, "feature_names_in_", None)
        self.signature = Signature(
            interface=f"{_library(model)}.{type(model).__name__}",
            layout="columns",
            inputs=numeric_columns(self._names, _width(model)),
            named=self._names is not None,
            methods=dict.fromkeys(methods, ()),
            classes=_classes(model),
            independent_rows=all(map(_works_row_by_row, parts)),
        )

    def run(self, method: str, inputs: Tensors) -> Tensors:
        rows = inputs[NUMBERS].copy()  # A step with `copy=False` writes into what it is given.
        if self._names is not None:
            import pandas

            rows = pandas.DataFrame(rows, columns=self._names, copy=False)
        answer = getattr(self.model, method)(rows)
        if isinstance(answer, list) and isinstance(answer[0], np.ndarray) and answer[0].ndim == 2:
            answer = of_objects(list(zip(*answer, strict=True)))  # A matrix for each target.
        elif scipy.sparse.issparse(answer):
            answer = answer.toarray()
        return {"output": np.ascontiguousarray(answer)}


def numeric_columns(names: Sequence[str] | None, width: int) -> tuple[Field, ...]:
    if names is None:
        names = [f"x{column}" for column in range(width)]
    return tuple(Field(str(name), NUMBERS) for name in names)


def _library(part: Any) -> str:
    return type(part).__module__.partition(".")[0]


def _width(model: Any) -> int:
    # A pipeline asks only its first step, which may be "passthrough" or keep no state.
    for candidate in (model, *(step for _, step in getattr(model, "steps", ()))):
        if (width := getattr(candidate, "n_features_in_", None)) is not None:
            return int(width)
    raise Unservable(
        f"The {type(model).__name__} does not say how many features it takes: "
        "it is not fitted, or its input is not rows of numbers."
    )


def _classes(model: Any) -> tuple[Any, ...] | None:
    classes = getattr(model, "classes_", None)
    if not isinstance(classes, np.ndarray) or classes.ndim != 1:
        return None
    return tuple(label.item() if isinstance(label, np.generic) else label for label in classes)


def _parts(model: Any) -> Iterator[Any]:
    """The model and every estimator inside it."""
    seen, waiting = set(), [model]
    while waiting:
        item = waiting.pop()
        if id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, list | tuple):
            waiting += item
        elif isinstance(item, dict):
            waiting += item.values()
        elif not isinstance(item, type) and any(
            hasattr(item, method) for method in ("fit", "predict", "predict_proba", "transform")
        ):
            yield item
            waiting += getattr(item, "__dict__", {}).values()


def _works_row_by_row(part: Any) -> bool:
    """The libraries' own estimators do. A user's code may look at the whole batch."""
    function = getattr(part, "func", None)
    elementwise = function is None or isinstance(function, np.ufunc)
    return _library(part) in ("sklearn", "xgboost") and elementwise
