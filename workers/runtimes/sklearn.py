"""Anything with scikit-learn's estimator interface."""

import sys
from collections.abc import Iterator, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from workers.errors import Unservable, some_fields
from workers.runtimes import tracing
from workers.runtimes.base import LibraryRuntime
from workers.runtimes.frames import Frames
from workers.runtimes.tracing import library_of
from workers.signature import Field, Signature
from workers.tensors import Tensors, of_list

METHODS = (
    "predict",
    "predict_proba",
    "predict_log_proba",
    "decision_function",
    "score_samples",
    "transform",
)
_WHOLE_INSTANCES = dict.fromkeys(tracing.TEXT_READERS, Field("text", "string")) | dict.fromkeys(
    ("DictVectorizer", "FeatureHasher"), Field("instance", "any")
)
"""First steps that take a list of instances, and not a table."""


class EstimatorRuntime(LibraryRuntime):
    name = "scikit-learn"

    def __init__(self, model: Any, threads: int) -> None:
        methods = [method for method in METHODS if hasattr(model, method)]
        if not methods:
            raise Unservable(f"The file holds a {type(model).__name__}, which cannot predict.")
        self.model = model
        self._parts = list(_parts(model))
        for part in self._parts:
            _cap_threads(part, threads)
        self.names, width = self._columns()
        whole = _WHOLE_INSTANCES.get(type(tracing.first_step(model)).__name__)
        self._uses = [] if whole else tracing.trace(model, width)
        names = [f"x{at}" for at in range(width)] if self.names is None else self.names
        fallback = "float64" if self.names is None else "any"
        fields = [use.to_field(str(n), fallback) for use, n in zip(self._uses, names, strict=False)]
        self.signature = Signature(
            interface=f"{library_of(model)}.{type(model).__name__}",
            layout="tensors" if whole else "columns",
            inputs=(whole,) if whole else tuple(fields),
            named=bool(whole) or self.names is not None,
            methods=dict.fromkeys(methods, ()),
            classes=_classes(model),
            independent_rows=all(map(tracing.works_row_by_row, self._parts)),
        )

    def _columns(self) -> tuple[list[Any] | None, int]:
        """Their names if the model has any, and how many there are if it knows."""
        # A pipeline asks only its first step, which may be "passthrough" or keep no state.
        for candidate in (self.model, tracing.first_step(self.model)):
            if (width := getattr(candidate, "n_features_in_", None)) is not None:
                names = getattr(candidate, "feature_names_in_", None)
                return None if names is None else tracing.plain(names), int(width)
        return None, 0

    def adopt(self, signature: Signature) -> None:
        fields = signature.inputs
        self._check_categories(fields)
        self._check_overrides(signature)
        self.signature = signature
        # A model that does not know its own width takes what its owner describes.
        described = [f.name for f in fields] if signature.named and not self._uses else None
        self._frames = Frames(
            fields,
            self._frame_names(self.names or described),
            none_is_missing={at for at, use in enumerate(self._uses) if use.none_is_missing},
            boxed={at for at, use in enumerate(self._uses) if use.boxed},
            refuse_unseen=any(library_of(part) == "xgboost" for part in self._parts),
        )

    def _check_overrides(self, signature: Signature) -> None:
        if (signature.rounds, signature.missing) != (None, None):
            raise Unservable("Only a booster by itself can have `rounds` or `missing` declared.")
        for part in self._parts:
            if library_of(part) in ("xgboost", "lightgbm") and getattr(part, "_Booster", None):
                import_module(f"workers.runtimes.{library_of(part)}").check_inside_pipeline(part)

    def _check_categories(self, fields: Sequence[Field]) -> None:
        if bare := [field.name for field in fields if field.categorical and not field.categories]:
            raise Unservable(
                f"The model has no sound list of categories for {some_fields(bare)}: declare them "
                "with --signature, in the order of their codes. If it was trained on the codes "
                "themselves, they are 0, 1, 2 and so on."
            )
        pairs = zip(fields, self._uses, strict=False)
        if plain := [
            f.name for f, use in pairs if f.categorical and not (use.categorical or use.opaque)
        ]:
            raise Unservable(f"The model does not take {some_fields(plain)} as categories.")

    def _frame_names(self, names: list[Any] | None) -> list[Any] | None:
        return names if self.signature.layout == "columns" else None

    def run(self, method: str, inputs: Tensors) -> Tensors:
        if self.signature.layout == "columns":
            answer = self._call(method, self._frames.build(inputs))
        else:
            answer = self._call(method, next(iter(inputs.values())).tolist())
        return to_outputs(answer)

    def _call(self, method: str, rows: Any) -> Any:
        return getattr(self.model, method)(rows)


def to_outputs(answer: Any) -> Tensors:
    if type(answer) is np.ndarray:
        return {"output": np.ascontiguousarray(answer)}
    if isinstance(answer, list | tuple) and not all(isinstance(v, int | float) for v in answer):
        return {"output": of_list(answer)}  # NumPy would turn mixed values into text.
    if "scipy.sparse" in sys.modules and sys.modules["scipy.sparse"].issparse(answer):
        answer = answer.toarray()
    return {"output": np.ascontiguousarray(answer)}


def _cap_threads(part: Any, threads: int) -> None:
    if not hasattr(part, "n_jobs"):
        return
    if library_of(part) == "xgboost":
        part.n_jobs = threads
        if booster := getattr(part, "_Booster", None):
            booster.set_param({"nthread": threads})
    else:  # joblib's pool costs milliseconds a call, and reorders sums.
        part.n_jobs = threads if library_of(part) == "lightgbm" else 1


def _classes(model: Any) -> tuple[Any, ...] | None:
    classes = getattr(model, "classes_", None)
    if not isinstance(classes, np.ndarray) or classes.ndim != 1:
        return None
    return tuple(c if isinstance(c, int | float) else str(c) for c in tracing.plain(classes))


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
            hasattr(type(item), method)
            for method in ("fit", "predict", "predict_proba", "transform")
        ):
            yield item
            waiting += getattr(item, "__dict__", {}).values()
