"""Follows each input column through a fitted pipeline, to the step that shows what it holds."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from itertools import compress
from typing import Any

import numpy as np

from workers.runtimes import precision, splits
from workers.signature import Field

Flow = list[int | None]
"""For each column at some point, the input that it still is, or None for one that was derived.

Numbers past the inputs' are the outputs of steps that work on each column and keep its precision.
"""

TEXT_READERS = ("CountVectorizer", "HashingVectorizer", "TfidfVectorizer")
ENCODERS = ("OneHotEncoder", "OrdinalEncoder", "TargetEncoder")
_TAKE_ANYTHING = ("DummyClassifier", "DummyRegressor", "MissingIndicator")
_KEEP_THE_DTYPE = ("_fit_dtype", "center_", "cluster_centers_", "components_", "scale_")
"""Fitted attributes that are float32 only if the training data was.

So is `coef_`, but a weighted sum has no split to cross, and its plan works in float64.
"""

_CENTRES = {"PCA": "mean_", "RobustScaler": "center_", "StandardScaler": "mean_"}

_TRUSTED = ("sklearn", "xgboost", "lightgbm")
_WRAPPED = (
    "best_estimator_",
    "regressor_",
    "_preprocessor",
    "calibrated_classifiers_",
    "estimators_",
)
_PASS_THEIR_INPUT_ON = (
    *("GridSearchCV", "RandomizedSearchCV", "HalvingGridSearchCV", "HalvingRandomSearchCV"),
    *("CalibratedClassifierCV", "_CalibratedClassifier", "TransformedTargetRegressor"),
    *("FixedThresholdClassifier", "TunedThresholdClassifierCV", "FrozenEstimator"),
    *("MultiOutputClassifier", "MultiOutputRegressor", "OneVsRestClassifier", "OneVsOneClassifier"),
    *("StackingClassifier", "StackingRegressor", "VotingClassifier", "VotingRegressor"),
    *("HistGradientBoostingClassifier", "HistGradientBoostingRegressor"),
)


def library_of(part: Any) -> str:
    return type(part).__module__.partition(".")[0]


@dataclass
class Use:
    """What the model does with one input column."""

    dtypes: set[str] = field(default_factory=set)
    categories: dict[Any, None] = field(default_factory=dict)
    categorical: bool = False
    imputed: str | None = None
    """The dtype of what an imputer fills it with."""
    none_is_missing: bool = False
    narrow: bool = False
    """It was float32 in training, which rounds differently in every step that follows."""
    boxed: bool = False
    """It held Python objects in training, even if they were numbers."""
    opaque: bool = False
    """It reaches code that Roost cannot read."""
    typical: Any = None

    def to_field(self, name: str, fallback: str) -> Field:
        dtypes = self.dtypes or ({self.imputed} if self.imputed else set())
        if not dtypes:
            return Field(name, fallback) if self.opaque else Field(name, "any", unused=True)
        if len(dtypes) > 1 or (
            self.imputed and not self.categorical and dtypes <= {"int64", "bool"}
        ):
            dtypes = {"float64" if dtypes <= {"float64", "int64", "bool"} else "any"}
        if self.narrow and dtypes == {"float64"}:
            dtypes = {"float32"}
        categories = tuple(self.categories) or None
        typical = self.typical if isinstance(self.typical, str | int | float) else None
        return Field(name, dtypes.pop(), (), categories, self.categorical, typical=typical)


def dtype_of(values: Iterable[Any]) -> str:
    kinds = {type(value) for value in values}
    names = {str: "string", bool: "bool", int: "int64", float: "float64"}
    if kinds == {int, float} or not kinds:
        return "float64"
    return names.get(kinds.pop(), "any") if len(kinds) == 1 else "any"


def plain(values: Iterable[Any]) -> list[Any]:
    return [value.item() if isinstance(value, np.generic) else value for value in values]


def first_step(model: Any) -> Any:
    while True:
        inner = [s for _, s in getattr(model, "steps", ()) if s not in (None, "passthrough")]
        inner = inner or [s for _, s in getattr(model, "transformer_list", ()) if s != "drop"]
        if not (inner := inner or _wrapped(model)):
            return model
        model = inner[0]


def trace(model: Any, width: int) -> list[Use]:
    uses = [Use() for _ in range(width)]
    tracer = _Tracer(uses)
    tracer.mark(tracer.follow(model, list(range(width))), "float64")
    tracer.carry_precision_back()
    return uses


def _wrapped(model: Any) -> list[Any]:
    if type(model).__name__ not in _PASS_THEIR_INPUT_ON:
        return []
    for name in (*_WRAPPED, "estimator_", "estimator"):
        if (inner := getattr(model, name, None)) is not None:
            return list(inner) if isinstance(inner, list | tuple) else [inner]
    return []


class _Tracer:
    def __init__(self, uses: list[Use]) -> None:
        self._uses, self._width = list(uses), len(uses)
        self._carriers: list[tuple[Any, Flow, Flow]] = []
        """Steps that give float32 only if they were given it, with their inputs and outputs."""
        self._splits: dict[int | None, dict[precision.Kind, set[float]]] = {}
        """For each output of a `StandardScaler`, where trees split it."""

    def carry_precision_back(self) -> None:
        for step, inputs, outputs in reversed(self._carriers):
            found = [
                splits.behind(step, at, kind, np.array(sorted(thresholds)))
                for at, column in enumerate(outputs)
                for kind, thresholds in self._splits.get(column, {}).items()
            ]
            if any(use.narrow for (use,) in self._each(outputs)) or precision.shows_float32(found):
                for (use,) in self._each(inputs):
                    use.narrow = True

    def _carry(self, step: Any, flow: Flow) -> Flow:
        outputs: Flow = list(range(len(self._uses), len(self._uses) + len(flow)))
        self._uses += [Use() for _ in flow]
        self._carriers.append((step, flow, outputs))
        if type(step).__name__ == "StandardScaler":
            self._splits |= {column: {} for column in outputs}
        return outputs

    def _note_splits(self, model: Any, flow: Flow) -> None:
        if self._splits.keys().isdisjoint(flow):
            return
        kind, thresholds = splits.thresholds_of(model, library_of(model))
        for place, column in enumerate(flow):
            if column in self._splits and place in thresholds:
                self._splits[column].setdefault(kind, set()).update(thresholds[place])

    def _each(self, flow: Flow, *details: Sequence[Any]) -> Iterable[Any]:
        for column, *detail in zip(flow, *details, strict=False):
            if column is not None:
                yield self._uses[column], *detail

    def mark(self, flow: Flow, dtype: str) -> Flow:
        for (use,) in self._each(flow):
            use.dtypes.add(dtype)
        return []

    def follow(self, step: Any, flow: Flow) -> Flow:
        """The columns that come out of a step. Derived ones at the end may be left off."""
        kind, library = type(step).__name__, library_of(step)
        function = getattr(step, "func", None)
        if (
            step is None
            or step == "passthrough"
            or (kind == "FunctionTransformer" and not function)
        ):
            return flow
        if step == "drop" or (hasattr(step, "fit_resample") and kind != "Pipeline"):
            return [] if step == "drop" else flow
        if kind == "Pipeline":
            for _, inner in step.steps:
                flow = self.follow(inner, flow)
            return flow
        if (
            library not in _TRUSTED
            or kind in _TAKE_ANYTHING
            or (function and not _is_numeric_function(function))
        ):
            for (use,) in self._each(flow):
                use.opaque = True
            return []
        self._note_splits(step, flow)
        if library != "sklearn":
            return self._booster(step, flow)
        if kind in ("ColumnTransformer", "FeatureUnion") or _wrapped(step):
            return self._branches(step, flow)
        state = (getattr(step, name, None) for name in _KEEP_THE_DTYPE)
        if any(str(getattr(value, "dtype", value)) == "float32" for value in state):
            for (use,) in self._each(flow):
                use.narrow = True
        if kind == "SimpleImputer":
            return self._imputer(step, flow)
        if kind in ENCODERS:
            return self._encoder(step, flow)
        if hasattr(step, "get_support"):
            kept = step.get_support()
            self.mark(list(compress(flow, ~kept)), "float64")  # They are checked before they go.
            return list(compress(flow, kept))
        if (centres := getattr(step, _CENTRES.get(kind, ""), None)) is not None:
            for use, centre in self._each(flow, plain(centres)):
                use.typical = centre if math.isfinite(centre) else use.typical
        self.mark(flow, "string" if kind in TEXT_READERS else "float64")
        carries = kind == "StandardScaler" or isinstance(function, np.ufunc)
        return self._carry(step, flow) if carries else []

    def _branches(self, step: Any, flow: Flow) -> Flow:
        if type(step).__name__ != "ColumnTransformer":
            inners = _wrapped(step) or [each for _, each in step.transformer_list]
            outputs = [self.follow(inner, flow) for inner in inners]
            # What leaves a union's first part has a known place. The others' may not.
            onward = [] if _wrapped(step) else outputs.pop(0)
            for output in [*outputs, flow if getattr(step, "passthrough", False) else []]:
                self.mark(output, "float64")
            return onward
        joined: Flow = []
        for name, inner, _ in step.transformers_:
            picked = [
                flow[at] if at < len(flow) else None
                for at in step._transformer_to_input_indices[name]
            ]
            place = step.output_indices_[name]
            if picked and (size := place.stop - place.start):
                joined += (self.follow(inner, picked) + [None] * size)[:size]
        return joined

    def _imputer(self, imputer: Any, flow: Flow) -> Flow:
        fills = plain(imputer.statistics_)
        for use, fill in self._each(flow, fills):
            use.imputed = "string" if isinstance(fill, str) else "float64"
            if imputer.strategy != "constant" and (type(fill) is not float or math.isfinite(fill)):
                use.typical = fill
            use.none_is_missing |= imputer.missing_values is None
        keeps_all = getattr(imputer, "keep_empty_features", False)
        return [
            column for column, fill in zip(flow, fills, strict=False) if keeps_all or fill == fill
        ]

    def _encoder(self, encoder: Any, flow: Flow) -> Flow:
        lenient = getattr(encoder, "handle_unknown", "") != "error"
        for at, categories in enumerate(encoder.categories_):
            if at < len(flow) and (column := flow[at]) is not None and column < self._width:
                _learn_categories(self._uses[column], categories, lenient)
            elif categories.dtype == object and not isinstance(categories[0], str):
                for use in self._uses:  # Some column made the whole matrix one of objects.
                    use.boxed = True
        return []

    def _booster(self, model: Any, flow: Flow) -> Flow:
        found = import_module(f"workers.runtimes.{library_of(model)}").categories_of(model)
        for use, at in self._each(flow, range(len(flow))):
            use.categorical |= at in found
            use.categories |= dict.fromkeys(found.get(at) or ())
            use.dtypes.add(dtype_of(found.get(at) or ()))
        return []


def _learn_categories(use: Use, categories: Any, lenient: bool) -> None:
    if categories.dtype.kind == "M":
        use.dtypes.add("datetime")
        return
    values = plain(categories)
    present = [value for value in values if value is not None and value == value]
    use.none_is_missing |= None in values and all(value == value for value in values)
    use.boxed |= categories.dtype == object
    use.narrow |= categories.dtype == np.float32
    dtype = dtype_of(present)
    # Where the library has an answer for a missing value, the dtype must be able to hold one.
    if len(present) < len(values) or (lenient and dtype == "int64"):
        exact = dtype != "int64" or max(map(abs, present)) < 2**53
        dtype = {"int64": "float64", "bool": "any"}.get(dtype, dtype) if exact else dtype
    use.dtypes.add(dtype)
    if all(isinstance(value, str | int | float) for value in present):
        use.categories |= dict.fromkeys(present)


def only_checks(function: Any) -> bool:
    """Whether it is the check that scikit-learn puts around the numeric columns of its boosters."""
    return getattr(getattr(function, "func", None), "__name__", "") == "check_array"


def _is_numeric_function(function: Any) -> bool:
    return isinstance(function, np.ufunc) or only_checks(function)


def works_row_by_row(part: Any) -> bool:
    """The libraries' own estimators do. A user's code may look at the whole batch."""
    function = getattr(part, "func", None)
    known = library_of(part) in (*_TRUSTED, "imblearn", "catboost", "category_encoders")
    return known and (function is None or _is_numeric_function(function))
