"""Reads where fitted trees split each column, and what a scaler did to that column."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator
from importlib import import_module
from itertools import islice
from typing import Any

import numpy as np

from workers.runtimes.precision import Kind, Splits
from workers.tensors import Array

_MOST_TREES = 100
_MOST_SPLITS = 100_000
_FURTHEST = 1e6
"""In standard deviations. Beyond lie the splits that only part missing values from the rest."""


def thresholds_of(model: Any, library: str) -> tuple[Kind, dict[int, set[float]]]:
    """The distinct thresholds on each column, from the first trees. Empty, if it has no trees."""
    kind: Kind
    if library != "sklearn":
        module = import_module(f"workers.runtimes.{library}")
        kind, pairs = module.SPLITS_ON, module.splits_of(model, _MOST_TREES)
    elif hasattr(model, "_bin_mapper"):
        kind, pairs = "exact midpoints", _bin_edges(model)
    else:
        kind, pairs = "midpoints", _tree_splits(model)
    found = defaultdict(set)
    for column, threshold in islice(pairs, _MOST_SPLITS):
        if abs(threshold) < _FURTHEST:
            found[column].add(threshold)
    return kind, found


def behind(scaler: Any, at: int, kind: Kind, thresholds: Array) -> Splits:
    """Splits on a `StandardScaler`'s column. Its arithmetic differs by version, so it is called."""
    alone = copy.copy(scaler)
    alone.n_features_in_, alone.copy = 1, True
    vars(alone).pop("feature_names_in_", None)
    alone.mean_ = scaler.mean_[[at]] if scaler.with_mean else None
    alone.scale_ = scaler.scale_[[at]] if scaler.with_std else None

    def transform(values: Array) -> Array:
        finite = np.nan_to_num(values).reshape(-1, 1)
        return np.asarray(alone.transform(finite)).reshape(values.shape)

    mean = float(scaler.mean_[at]) if scaler.with_mean else 0.0
    scale = float(scaler.scale_[at]) if scaler.with_std else 1.0
    return Splits(kind, thresholds, mean, scale, transform)


def _bin_edges(model: Any) -> Iterator[tuple[int, float]]:
    edges = model._bin_mapper.bin_thresholds_
    columns: Iterable[int] = range(len(edges))
    if getattr(model, "_preprocessor", None) is not None:  # It puts the categories first.
        columns = np.argsort(~model.is_categorical_, kind="stable").tolist()
    for column, own in zip(columns, edges, strict=True):
        yield from ((column, edge) for edge in own.tolist())


def _tree_splits(model: Any) -> Iterator[tuple[int, float]]:
    members = getattr(model, "estimators_", [model])
    members = members.ravel() if isinstance(members, np.ndarray) else members
    subsets = getattr(model, "estimators_features_", None)  # Bagging gives each its own columns.
    for number, member in enumerate(islice(members, _MOST_TREES)):
        if getattr(member, "splitter", None) == "best" and hasattr(member, "tree_"):
            inner = member.tree_.feature >= 0
            columns = member.tree_.feature[inner]
            columns = columns if subsets is None else subsets[number][columns]
            yield from zip(columns.tolist(), member.tree_.threshold[inner].tolist(), strict=True)
