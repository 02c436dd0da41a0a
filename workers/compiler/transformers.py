"""Plans for scikit-learn's transformers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workers.compiler.lookup import tabulate
from workers.compiler.lowering import (
    Flow,
    admit_as,
    elementwise,
    numbers,
    precision,
    require_numbers,
)
from workers.compiler.plan import Branch, Branches
from workers.compiler.steps import UFUNCS, Admit, Apply, NoPlan, Replace, Step
from workers.runtimes.tracing import ENCODERS, only_checks
from workers.tensors import Array

Compiled = tuple[list[Step], Flow]
"""Steps, and what comes out of them."""


def name_in_sklearn(model: Any) -> str:
    """Empty for any other class, since a subclass may work in its own way."""
    return type(model).__name__ if type(model).__module__.startswith("sklearn.") else ""


def stages_of(model: Any) -> list[Any]:
    """The estimators that a row passes in turn."""
    name = name_in_sklearn(model)
    if name == "Pipeline":
        return [stage for _, step in model.steps for stage in stages_of(step)]
    if name.endswith("SearchCV"):
        return stages_of(model.best_estimator_)
    function = getattr(model, "func", None)
    changes_nothing = name == "FunctionTransformer" and (function is None or only_checks(function))
    return [] if model is None or model == "passthrough" or changes_nothing else [model]


def compile_stages(stages: Sequence[Any], flow: Flow) -> Compiled:
    if not stages:
        return [], flow
    if flow.sparse:
        raise NoPlan("A sparse matrix goes on to another transformer.")
    names = [name_in_sklearn(stage) for stage in stages]
    count = next((at for at, name in enumerate(names) if name != "SimpleImputer"), 0) + 1
    if names[count - 1] in ENCODERS:
        steps, flow = _encoder(stages[:count], flow)
    elif names[0] in _COMPILERS:
        count = 1
        steps, flow = _COMPILERS[names[0]](stages[0], flow)
    else:
        raise NoPlan(f"There is no plan for {type(stages[0]).__name__}.")
    later, flow = compile_stages(stages[count:], flow)
    return steps + later, flow


def _encoder(stages: Sequence[Any], flow: Flow) -> Compiled:
    lookup = tabulate(stages, flow.fields)
    # Among Python objects, infinity is only another category that was never seen.
    boxed = all(categories.dtype == object for categories in stages[-1].categories_)
    steps: list[Step] = [Admit("float64", missing=True, infinite=boxed), lookup]
    sparse = getattr(stages[-1], "sparse_output", getattr(stages[-1], "sparse", False))
    return steps, numbers(lookup.width)._replace(sparse=sparse is True)


def _column_transformer(model: Any, flow: Flow) -> Compiled:
    if model.transformer_weights:
        raise NoPlan("The ColumnTransformer has weights.")
    branches, fields = [], []
    for name, transformer, _ in model.transformers_:
        columns = list(model._transformer_to_input_indices[name])
        if columns and transformer != "drop":
            steps, out = compile_stages(
                stages_of(transformer), Flow([flow.fields[c] for c in columns])
            )
            branches.append(Branch(np.array(columns), steps, len(out.fields)))
            fields += out.fields
    return [Branches(len(flow.fields), branches)], Flow(fields, sparse=model.sparse_output_)


def _imputer(imputer: Any, flow: Flow) -> Compiled:
    width = require_numbers(flow)
    fills = imputer.statistics_.astype(getattr(imputer, "_fill_dtype", np.float64)).astype(
        np.float64
    )
    fills = fills.astype(precision(flow))
    kept = np.flatnonzero(~np.isnan(fills))
    marker = np.asarray(imputer.missing_values, np.float64)
    steps = [admit_as(imputer.transform, width, precision(flow))]
    if len(kept) == width and not imputer.add_indicator:
        return [*steps, Replace(marker, fills)], numbers(width, precision(flow))
    branches = [Branch(kept, [Replace(marker, fills[kept])], len(kept))]
    if imputer.add_indicator:
        flagged = imputer.indicator_.features_
        flag = Apply("isnan") if np.isnan(marker) else elementwise("equal", marker)
        branches.append(Branch(flagged, [flag], len(flagged)))
    return [*steps, Branches(width, branches)], numbers(
        sum(b.outputs for b in branches), precision(flow)
    )


def _scaler(scaler: Any, flow: Flow) -> Compiled:
    shift = scale = bounds = None
    steps = [admit_as(scaler.transform, require_numbers(flow), precision(flow))]
    match type(scaler).__name__:
        case "StandardScaler":
            shift = scaler.mean_ if scaler.with_mean else None
            scale = scaler.scale_ if scaler.with_std else None
        case "RobustScaler":
            shift, scale = scaler.center_, scaler.scale_
        case "MaxAbsScaler":
            scale, bounds = scaler.scale_, (-1.0, 1.0)
        case "MinMaxScaler":
            steps += [elementwise("multiply", scaler.scale_), elementwise("add", scaler.min_)]
            bounds = scaler.feature_range
    if shift is not None:
        steps.append(elementwise("subtract", shift.astype(precision(flow))))
    if scale is not None:
        steps.append(elementwise("divide", scale.astype(precision(flow))))
    if bounds is not None and getattr(scaler, "clip", False):
        low, high = np.array(bounds, precision(flow))
        steps += [elementwise("maximum", low), elementwise("minimum", high)]
    return steps, numbers(len(flow.fields), precision(flow))


def _selector(selector: Any, flow: Flow) -> Compiled:
    width = require_numbers(flow)
    kept: Array = selector.get_support(indices=True)
    select = Branches(width, [Branch(kept, [], len(kept))])
    return [admit_as(selector.transform, width, precision(flow)), select], numbers(
        len(kept), precision(flow)
    )


def _function(model: Any, flow: Flow) -> Compiled:
    width, name = require_numbers(flow), getattr(model.func, "__name__", "")
    if name not in UFUNCS or model.func is not getattr(np, name) or model.kw_args:
        raise NoPlan("There is no plan for a FunctionTransformer with that function.")
    return [admit_as(model.transform, width, precision(flow)), Apply(name)], numbers(
        width, precision(flow)
    )


_FAMILIES: dict[Callable[[Any, Flow], Compiled], str] = {
    _column_transformer: "ColumnTransformer",
    _function: "FunctionTransformer",
    _imputer: "SimpleImputer",
    _scaler: "MaxAbsScaler MinMaxScaler RobustScaler StandardScaler",
    _selector: "SelectFromModel SelectKBest SelectPercentile VarianceThreshold",
}
_COMPILERS = {name: compiler for compiler, names in _FAMILIES.items() for name in names.split()}
