"""Plans for XGBoost's boosters and their scikit-learn wrappers."""

from collections.abc import Callable
from typing import Any

import numpy as np
import orjson
import xgboost

from workers.compiler.lowering import FLATTEN, admit_as, elementwise, label
from workers.compiler.plan import Plan
from workers.compiler.steps import Apply, MarkMissing, NoPlan, Step
from workers.compiler.trees import Tree, pack
from workers.tensors import Array

_LINKS = {
    "sigmoid": "binary:logistic reg:logistic",
    "softmax": "multi:softprob multi:softmax",
    "exp": "count:poisson reg:gamma reg:tweedie survival:aft survival:cox",
}
_LINK_OF_OBJECTIVE = {name: link for link, names in _LINKS.items() for name in names.split()}


def _booster(booster: Any) -> Plan:
    def predict(rows: Array) -> Any:
        return booster.predict(xgboost.DMatrix(rows), validate_features=False)

    steps, objective, outputs = _outputs(booster, predict)
    return Plan(steps, {"predict": _values(objective, outputs)})


def _regressor(model: Any) -> Plan:
    steps, objective, outputs = _wrapper_outputs(model)
    return Plan(steps, {"predict": _values(objective, outputs)})


def _classifier(model: Any) -> Plan:
    steps, _, outputs = _wrapper_outputs(model)
    if outputs > 1 and model.n_classes_ == 2:
        raise NoPlan("The classifier has several labels for each row.")
    choice: list[Step] = [Apply("argmax")]
    shares: list[Step] = []
    if outputs == 1:
        choice = [FLATTEN, elementwise("greater", np.float32(0.5))]
        shares = [FLATTEN, Apply("with_complement")]
    return Plan(steps, {"predict": [*choice, label(model.classes_)], "predict_proba": shares})


def _values(objective: str, outputs: int) -> list[Step]:
    if objective == "multi:softmax":
        return [Apply("argmax"), label(np.arange(outputs, dtype=np.float32))]
    return [FLATTEN] if outputs == 1 else []


def _wrapper_outputs(model: Any) -> tuple[list[Step], str, int]:
    booster = model.get_booster()
    if (best := booster.attr("best_iteration")) is not None and model.booster != "gblinear":
        booster = booster[: int(best) + 1]  # Unlike a bare booster, it stops at its best round.
    steps, objective, outputs = _outputs(booster, model.predict)
    if model.missing is not None and not np.isnan(model.missing):
        steps.insert(1, MarkMissing(np.asarray(model.missing, np.float32)))
    return steps, objective, outputs


def _outputs(booster: Any, predict: Callable[[Array], Any]) -> tuple[list[Step], str, int]:
    """The steps to the objective's output, the objective's name, and how many outputs it has."""
    saved = orjson.loads(booster.save_raw("json"))
    objective = saved["learner"]["objective"]["name"]
    ensemble = saved["learner"]["gradient_booster"]
    if ensemble["name"] != "gbtree":
        raise NoPlan(f"The booster is {ensemble['name']}.")
    model = ensemble["model"]
    trees = [_tree(*pair) for pair in zip(model["trees"], model["tree_info"], strict=True)]
    if not trees:
        raise NoPlan("The booster has no trees.")

    base = _base_margin(booster)
    steps = [admit_as(predict, booster.num_features(), "float32"), pack(trees, base)]
    if objective in _LINK_OF_OBJECTIVE:
        steps.append(Apply(_LINK_OF_OBJECTIVE[objective]))
    return steps, objective, len(base)


def _tree(tree: dict[str, Any], output: int) -> Tree:
    if int(tree["tree_param"]["size_leaf_vector"]) > 1:
        raise NoPlan("The trees have several outputs in each leaf.")
    if any(tree["split_type"]):
        raise NoPlan("The trees split on categories.")
    conditions = np.array(tree["split_conditions"], np.float32)  # At a leaf, its value.
    return Tree(
        np.array(tree["left_children"]),
        np.array(tree["right_children"]),
        np.array(tree["split_indices"]),
        np.nextafter(conditions, np.float32("-inf")),  # XGBoost goes left only if less.
        np.array(tree["default_left"]),
        conditions[:, None],
        output,
    )


def _base_margin(booster: Any) -> Array:
    """The margin before any tree, to the bit: what the first round gives with its leaves zeroed.

    The file has only a base score, which each objective turns into a margin in its own way.
    """
    saved = orjson.loads(booster[:1].save_raw("json"))
    for tree in saved["learner"]["gradient_booster"]["model"]["trees"]:
        tree["split_conditions"] = [0.0] * len(tree["split_conditions"])
    blank = xgboost.Booster(model_file=bytearray(orjson.dumps(saved)))
    row = xgboost.DMatrix(np.zeros((1, booster.num_features())))
    margin: Array = blank.predict(row, output_margin=True, validate_features=False)
    return margin.reshape(-1)


COMPILERS = {
    "Booster": _booster,
    "XGBClassifier": _classifier,
    "XGBRFClassifier": _classifier,
    "XGBRanker": _regressor,
    "XGBRegressor": _regressor,
    "XGBRFRegressor": _regressor,
}
