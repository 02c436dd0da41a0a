"""Plans for scikit-learn's estimators.

Classes are matched by exact name and package, since a subclass may predict in its own way.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from workers.compiler.lowering import FLATTEN, admit_as, elementwise, label
from workers.compiler.plan import Plan
from workers.compiler.steps import Apply, Linear, NoPlan, Step
from workers.compiler.trees import Tree, pack
from workers.tensors import Array


def _scaler(scaler: Any) -> Plan:
    shift = scale = bounds = None
    steps = [admit_as(scaler.transform, scaler.n_features_in_, "float64")]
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
        steps.append(elementwise("subtract", shift))
    if scale is not None:
        steps.append(elementwise("divide", scale))
    if bounds is not None and getattr(scaler, "clip", False):
        steps += [elementwise("maximum", bounds[0]), elementwise("minimum", bounds[1])]
    return Plan(steps, {"transform": []})


def _linear_steps(model: Any) -> list[Step]:
    if not isinstance(model.coef_, np.ndarray):
        raise NoPlan("The coefficients are sparse.")
    return [
        admit_as(model.predict, model.n_features_in_, "float64"),
        Linear(model.coef_.T.astype(np.float64), np.asarray(model.intercept_, np.float64)),
    ]


def _linear_regressor(model: Any) -> Plan:
    return Plan(_linear_steps(model), {"predict": []})


def _generalised_linear(model: Any) -> Plan:
    log_link = type(model._base_loss.link).__name__ == "LogLink"
    return Plan(_linear_steps(model), {"predict": [Apply("exp")] if log_link else []})


def _linear_classifier(model: Any) -> Plan:
    return Plan(_linear_steps(model), _from_scores(model.classes_, positive_if="greater"))


def _from_scores(classes: Array, positive_if: str) -> dict[str, list[Step]]:
    """A classifier's methods, given a score for each class or, of two, for the second."""
    scores: list[Step] = []
    choice: list[Step] = [Apply("argmax")]
    shares: list[Step] = [Apply("softmax")]
    if len(classes) == 2:
        scores = [FLATTEN]
        choice = [FLATTEN, elementwise(positive_if, 0)]
        shares = [FLATTEN, Apply("sigmoid"), Apply("with_complement")]
    return {"decision_function": scores, **_classifier_methods(classes, choice, shares)}


def _classifier_methods(
    classes: Array, choice: list[Step], shares: list[Step]
) -> dict[str, list[Step]]:
    return {
        "predict": [*choice, label(classes)],
        "predict_proba": shares,
        "predict_log_proba": [*shares, Apply("log")],
    }


def _tree(estimator: Any, values: Array, first_output: int = 0) -> Tree:
    tree = estimator.tree_
    return Tree(
        tree.children_left,
        tree.children_right,
        tree.feature,
        tree.threshold,
        getattr(tree, "missing_go_to_left", np.zeros(tree.node_count)),
        values,
        first_output,
    )


def _forest(model: Any) -> Plan:
    """A forest, or one tree as a forest of one."""
    members = getattr(model, "estimators_", [model])
    classifies = hasattr(model, "classes_")
    if classifies and model.n_outputs_ > 1:
        raise NoPlan("The classifier has several targets.")
    trees = [_tree(m, m.tree_.value.reshape(m.tree_.node_count, -1)) for m in members]
    steps = [
        admit_as(model.predict, model.n_features_in_, "float32"),
        pack(trees, base=np.zeros(trees[0].values.shape[1])),
        elementwise("divide", len(trees)),
    ]
    if classifies:
        return Plan(steps, _classifier_methods(model.classes_, [Apply("argmax")], []))
    return Plan(steps, {"predict": [FLATTEN] if model.n_outputs_ == 1 else []})


def _gradient_boosting(model: Any) -> Plan:
    if model.init not in (None, "zero"):
        raise NoPlan("The boosting starts from an estimator of its own.")
    width = model.n_features_in_
    trees = [
        _tree(member, model.learning_rate * member.tree_.value[:, 0], output)
        for stage in model.estimators_
        for output, member in enumerate(stage)
    ]
    base = model._raw_predict_init(np.zeros((1, width)))[0]
    steps = [admit_as(model.predict, width, "float32"), pack(trees, base)]
    if not hasattr(model, "classes_"):
        return Plan(steps, {"predict": [FLATTEN]})
    methods = _from_scores(model.classes_, positive_if="greater_equal")
    if model.loss == "exponential":  # Its score is half the log-odds.
        for method in ("predict_proba", "predict_log_proba"):
            methods[method] = [elementwise("multiply", 2), *methods[method]]
    return Plan(steps, methods)


_FAMILIES: dict[Callable[[Any], Plan], str] = {
    _scaler: "MaxAbsScaler MinMaxScaler RobustScaler StandardScaler",
    _linear_regressor: """
        ARDRegression BayesianRidge ElasticNet ElasticNetCV HuberRegressor Lars LarsCV Lasso
        LassoCV LassoLars LassoLarsCV LassoLarsIC LinearRegression LinearSVR MultiTaskElasticNet
        MultiTaskLasso OrthogonalMatchingPursuit QuantileRegressor Ridge RidgeCV SGDRegressor
        TheilSenRegressor
    """,
    _generalised_linear: "GammaRegressor PoissonRegressor TweedieRegressor",
    _linear_classifier: """
        LinearSVC LogisticRegression LogisticRegressionCV Perceptron RidgeClassifier
        RidgeClassifierCV SGDClassifier
    """,
    _forest: """
        DecisionTreeClassifier DecisionTreeRegressor ExtraTreeClassifier ExtraTreeRegressor
        ExtraTreesClassifier ExtraTreesRegressor RandomForestClassifier RandomForestRegressor
    """,
    _gradient_boosting: "GradientBoostingClassifier GradientBoostingRegressor",
}

COMPILERS = {name: compiler for compiler, names in _FAMILIES.items() for name in names.split()}
