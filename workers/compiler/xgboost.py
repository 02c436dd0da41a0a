"""Plans for XGBoost's boosters and their scikit-learn wrappers."""

import json
from typing import Any

import numpy as np
import xgboost

from workers.compiler.lowering import FLATTEN, Flow, admit_as, elementwise, label, require_numbers
from workers.compiler.plan import Plan
from workers.compiler.steps import Apply, NoPlan, RefuseUnseen, Replace, Step
from workers.compiler.trees import CategorySplit, Tree, pack
from workers.runtimes.xgboost import booster_of, default_rounds
from workers.tensors import Array

_LINKS = {
    "sigmoid": "binary:logistic reg:logistic",
    "softmax": "multi:softprob multi:softmax",
    "exp": "count:poisson reg:gamma reg:tweedie survival:aft survival:cox",
}
_LINK_OF_OBJECTIVE = {name: link for link, names in _LINKS.items() for name in names.split()}


def _regressor(model: Any, flow: Flow) -> Plan:
    steps, objective, outputs = _outputs(model, flow)
    if objective == "multi:softmax":
        return Plan(steps, {"predict": [Apply("argmax"), label(np.arange(outputs, dtype="f4"))]})
    return Plan(steps, {"predict": [FLATTEN] if outputs == 1 else []})


def _classifier(model: Any, flow: Flow) -> Plan:
    steps, _, outputs = _outputs(model, flow)
    if outputs > 1 and model.n_classes_ == 2:
        raise NoPlan("The classifier has several labels for each row.")
    choice: list[Step] = [Apply("argmax")]
    shares: list[Step] = []
    if outputs == 1:
        choice = [FLATTEN, elementwise("greater", np.float32(0.5))]
        shares = [FLATTEN, Apply("with_complement")]
    return Plan(steps, {"predict": [*choice, label(model.classes_)], "predict_proba": shares})


def _outputs(model: Any, flow: Flow) -> tuple[list[Step], str, int]:
    """The steps to the objective's output, the objective's name, and how many outputs it has."""
    booster = booster_of(model)
    saved = json.loads(booster.save_raw("json"))
    objective = saved["learner"]["objective"]["name"]
    ensemble = saved["learner"]["gradient_booster"]
    if ensemble["name"] != "gbtree":
        raise NoPlan(f"The booster is {ensemble['name']}.")
    first, end = flow.rounds or (0, default_rounds(model))
    pairs = list(zip(ensemble["model"]["trees"], ensemble["model"]["tree_info"], strict=True))
    if not pairs or "weight_drop" in ensemble | ensemble["model"]:
        raise NoPlan("The booster has no trees, or weighs them.")
    each_round = len(pairs) // booster.num_boosted_rounds()
    trees = [_tree(*pair) for pair in pairs[first * each_round : end * each_round]]

    base = _base_margin(booster)
    steps = [*_reading(model, flow), pack(trees, base)]
    if objective in _LINK_OF_OBJECTIVE:
        steps.append(Apply(_LINK_OF_OBJECTIVE[objective]))
    return steps, objective, len(base)


def _reading(model: Any, flow: Flow) -> list[Step]:
    """What XGBoost refuses, and what it takes for missing."""

    def predict(rows: Array) -> Any:
        bare = model is booster_of(model)
        return model.predict(xgboost.DMatrix(rows) if bare else rows, validate_features=False)

    steps = [admit_as(predict, require_numbers(flow, or_codes=True), "float32")]
    if coded := [at for at, field in enumerate(flow.fields) if field.categorical]:
        steps.append(RefuseUnseen(np.array(coded)))
    marker = getattr(model, "missing", None) if flow.missing is None else flow.missing
    # What a sparse matrix leaves out is missing, not zero.
    for value in (marker, 0 if flow.sparse else None):
        if value is not None and not np.isnan(value):
            steps.append(Replace(np.asarray(value, np.float32), np.asarray(np.nan, np.float32)))
    return steps


def _tree(tree: dict[str, Any], output: int) -> Tree:
    if int(tree["tree_param"]["size_leaf_vector"]) > 1:
        raise NoPlan("The trees have several outputs in each leaf.")
    categories = {}
    places = (tree.get(f"categories_{part}", []) for part in ("nodes", "segments", "sizes"))
    for node, start, size in zip(*places, strict=True):
        goes_right = np.bincount(tree["categories"][start : start + size]) > 0
        categories[node] = CategorySplit(goes_right, others_go_right=False)
    conditions = np.array(tree["split_conditions"], np.float32)  # At a leaf, its value.
    return Tree(
        np.array(tree["left_children"]),
        np.array(tree["right_children"]),
        np.array(tree["split_indices"]),
        np.nextafter(conditions, np.float32("-inf")),  # XGBoost goes left only if less.
        np.array(tree["default_left"]),
        conditions[:, None],
        output,
        categories,
    )


def _base_margin(booster: Any) -> Array:
    """The margin before any tree, to the bit: what the first round gives with its leaves zeroed.

    The file has only a base score, which each objective turns into a margin in its own way.
    """
    saved = json.loads(booster[:1].save_raw("json"))
    for tree in saved["learner"]["gradient_booster"]["model"]["trees"]:
        tree["split_conditions"] = [0.0] * len(tree["split_conditions"])
    blank = xgboost.Booster(model_file=bytearray(json.dumps(saved, ensure_ascii=False).encode()))
    row = xgboost.DMatrix(np.zeros((1, booster.num_features())))
    margin: Array = blank.predict(row, output_margin=True, validate_features=False)
    return margin.reshape(-1)


COMPILERS = {
    "Booster": _regressor,
    "XGBClassifier": _classifier,
    "XGBRFClassifier": _classifier,
    "XGBRanker": _regressor,
    "XGBRegressor": _regressor,
    "XGBRFRegressor": _regressor,
}
