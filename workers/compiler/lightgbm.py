"""Plans for LightGBM's boosters and their scikit-learn wrappers."""

from typing import Any

import numpy as np

from workers.compiler.lowering import FLATTEN, Flow, admit_as, elementwise, label, require_numbers
from workers.compiler.plan import Plan
from workers.compiler.steps import Apply, NoPlan, Step
from workers.compiler.trees import CategorySplit, Tree, pack
from workers.tensors import Array

_CATEGORICAL, _DEFAULT_LEFT, _ZERO_IS_MISSING, _NAN_IS_MISSING = 1, 2, 4, 8
_TINY = float(np.float32(1e-35))
"""LightGBM reads anything this near to zero as zero."""


def _regressor(model: Any, flow: Flow) -> Plan:
    steps, outputs = _outputs(model, flow)
    return Plan(steps, {"predict": [FLATTEN] if outputs == 1 else []})


def _classifier(model: Any, flow: Flow) -> Plan:
    steps, outputs = _outputs(model, flow)
    shares: list[Step] = [FLATTEN, Apply("with_complement")] if outputs == 1 else []
    choice = [*shares, Apply("argmax"), label(model.classes_)]
    methods = {"predict": choice, "predict_proba": shares}
    *trunk, link = steps
    if not isinstance(link, Apply):
        raise NoPlan("The classifier has an objective of its own.")
    scores: list[Step] = [FLATTEN] if outputs == 1 else []
    return Plan(trunk, {k: [link, *v] for k, v in methods.items()} | {"decision_function": scores})


def _outputs(model: Any, flow: Flow) -> tuple[list[Step], int]:
    booster = getattr(model, "booster_", model)
    first, end = flow.rounds or (0, 0)
    text = booster.model_to_string(start_iteration=first, num_iteration=end - first or None)
    header, *blocks = map(_settings, text.partition("end of trees")[0].split("\nTree="))
    outputs = int(header["num_tree_per_iteration"])
    trees = [_tree(block, at % outputs) for at, block in enumerate(blocks)]
    if not trees:
        raise NoPlan("The booster has no trees.")
    width = require_numbers(flow, or_codes=True)
    steps = [admit_as(model.predict, width, "float64"), pack(trees, np.zeros(outputs), "float64")]
    if "average_output" in header:
        steps.append(elementwise("divide", len(trees) // outputs))
    return steps + _link(*header.get("objective", "custom").split()), outputs


def _settings(block: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in block.splitlines())


def _link(objective: str, *options: str) -> list[Step]:
    if objective in ("binary", "multiclassova", "cross_entropy"):
        slope = float(next((o[8:] for o in options if o.startswith("sigmoid:")), 1))
        return [elementwise("multiply", slope)] * (slope != 1) + [Apply("sigmoid")]
    if objective in ("poisson", "gamma", "tweedie"):
        return [Apply("exp")]
    return [Apply("softmax")] if objective == "multiclass" else []


def _tree(block: dict[str, str], output: int) -> Tree:
    def column(name: str, dtype: type) -> Array:
        return np.array(block.get(name, "").split(), dtype)

    kinds, thresholds = column("decision_type", int), column("threshold", float)
    numeric = kinds & _CATEGORICAL == 0
    if block.get("is_linear") == "1" or (kinds[numeric] & _ZERO_IS_MISSING).any():
        raise NoPlan("The trees are linear, or take zero for missing.")
    leaves, splits = column("leaf_value", float), len(kinds)
    bounds, words = column("cat_boundaries", int), column("cat_threshold", np.uint32)
    categories = {}
    for node in np.flatnonzero(~numeric).tolist():
        start, end = bounds[int(thresholds[node]) :][:2]
        left = np.unpackbits(words[start:end].view(np.uint8), bitorder="little")
        categories[node] = CategorySplit(left == 0, others_go_right=True)
    # With no missing value in training, NaN is read as zero.
    missing_left = np.where(kinds & _NAN_IS_MISSING, kinds & _DEFAULT_LEFT, thresholds >= 0)
    thresholds[thresholds == -_TINY] = np.nextafter(-_TINY, -1)

    def by_node(values: Array, at_leaves: int = 0) -> Array:
        return np.concatenate([values, np.full(len(leaves), at_leaves, values.dtype)])

    def children(name: str) -> Array:
        found = column(name, int)  # A leaf is written as the complement of its number.
        return by_node(np.where(found < 0, splits + ~found, found), -1)

    return Tree(
        children("left_child"),
        children("right_child"),
        by_node(column("split_feature", int)),
        by_node(thresholds),
        by_node(missing_left * numeric),
        np.concatenate([np.zeros(splits), leaves])[:, None],
        output,
        categories,
    )


COMPILERS = {
    "Booster": _regressor,
    "LGBMClassifier": _classifier,
    "LGBMRanker": _regressor,
    "LGBMRegressor": _regressor,
}
