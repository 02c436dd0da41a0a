"""Plans for scikit-learn's predictors.

Classes are matched by exact name and package, since a subclass may predict in its own way.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from workers.compiler.lowering import FLATTEN, Flow, admit_as, elementwise, label, require_numbers
from workers.compiler.plan import Plan
from workers.compiler.steps import Admit, Apply, Linear, NoPlan, Step
from workers.compiler.transformers import compile_stages, stages_of
from workers.compiler.trees import CategorySplit, Tree, pack
from workers.tensors import Array


def _linear_steps(model: Any, flow: Flow) -> list[Step]:
    if not isinstance(model.coef_, np.ndarray):
        raise NoPlan("The coefficients are sparse.")
    return [
        admit_as(model.predict, require_numbers(flow), "float64"),
        Linear(model.coef_.T.astype(np.float64), np.asarray(model.intercept_, np.float64)),
    ]


def _linear_regressor(model: Any, flow: Flow) -> Plan:
    return Plan(_linear_steps(model, flow), {"predict": []})


def _generalised_linear(model: Any, flow: Flow) -> Plan:
    return Plan(_linear_steps(model, flow), {"predict": _inverse_link(model._base_loss)})


def _inverse_link(loss: Any) -> list[Step]:
    return [Apply("exp")] if type(loss.link).__name__ == "LogLink" else []


def _linear_classifier(model: Any, flow: Flow) -> Plan:
    return Plan(_linear_steps(model, flow), _from_scores(model.classes_, positive_if="greater"))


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


def _forest(model: Any, flow: Flow) -> Plan:
    """A forest, or one tree as a forest of one."""
    members = getattr(model, "estimators_", [model])
    classifies = hasattr(model, "classes_")
    if classifies and model.n_outputs_ > 1:
        raise NoPlan("The classifier has several targets.")
    trees = [_tree(m, m.tree_.value.reshape(m.tree_.node_count, -1)) for m in members]
    if classifies and not np.allclose(trees[0].values.sum(axis=1), 1):  # Counts, before 1.4.
        trees = [t._replace(values=t.values / t.values.sum(axis=1, keepdims=True)) for t in trees]
    steps = [
        admit_as(model.predict, require_numbers(flow), "float32"),
        *[Admit("float32", missing=False, infinite=False)]
        * flow.sparse,  # Only dense may have NaN.
        pack(trees, base=np.zeros(trees[0].values.shape[1])),
        elementwise("divide", len(trees)),
    ]
    if classifies:
        return Plan(steps, _classifier_methods(model.classes_, [Apply("argmax")], []))
    return Plan(steps, {"predict": [FLATTEN] if model.n_outputs_ == 1 else []})


def _gradient_boosting(model: Any, flow: Flow) -> Plan:
    if model.init not in (None, "zero"):
        raise NoPlan("The boosting starts from an estimator of its own.")
    width = require_numbers(flow)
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


def _histogram_boosting(model: Any, flow: Flow) -> Plan:
    # With categorical features it has an encoder of its own, which also moves them to the front.
    steps, flow = compile_stages(stages_of(getattr(model, "_preprocessor", None)), flow)
    require_numbers(flow)
    known, known_row = model._bin_mapper.make_known_categories_bitsets()
    trees = [
        _histogram_tree(predictor, output, lambda feature: known[known_row[feature]])
        for stage in model._predictors
        for output, predictor in enumerate(stage)
    ]
    steps.append(Admit("float64", missing=True, infinite=True))
    steps.append(pack(trees, np.ravel(model._baseline_prediction), "float64"))
    if hasattr(model, "classes_"):
        return Plan(steps, _from_scores(model.classes_, positive_if="greater"))
    return Plan(steps, {"predict": [FLATTEN, *_inverse_link(model._loss)]})


def _histogram_tree(predictor: Any, output: int, known_of: Callable[[int], Array]) -> Tree:
    def bits(words: Array) -> Array:
        return np.unpackbits(np.ascontiguousarray(words).view(np.uint8), bitorder="little").astype(
            bool
        )

    nodes, categories = predictor.nodes, {}
    for at in np.flatnonzero(nodes["is_categorical"] & ~nodes["is_leaf"]).tolist():
        left = bits(predictor.raw_left_cat_bitsets[nodes[at]["bitset_idx"]])
        unknown_right = not nodes[at]["missing_go_to_left"]
        right = ~left & (bits(known_of(nodes[at]["feature_idx"])) | unknown_right)
        categories[at] = CategorySplit(right, unknown_right)
    return Tree(
        np.where(nodes["is_leaf"], -1, nodes["left"].astype(np.int64)),
        nodes["right"].astype(np.int64),
        nodes["feature_idx"],
        nodes["num_threshold"],
        nodes["missing_go_to_left"],
        nodes["value"][:, None],
        output,
        categories,
    )


def _perceptron(model: Any, flow: Flow) -> Plan:
    steps = [admit_as(model.predict, require_numbers(flow), "float64")]
    activations = [model.activation] * (len(model.coefs_) - 1) + [model.out_activation_]
    for weights, bias, activation in zip(model.coefs_, model.intercepts_, activations, strict=True):
        steps.append(Linear(weights.astype(np.float64), bias.astype(np.float64)))
        if activation != "identity":
            steps.append(Apply("sigmoid" if activation == "logistic" else activation))
    single = model.n_outputs_ == 1
    if not hasattr(model, "classes_"):
        return Plan(steps, {"predict": [FLATTEN] if single else []})
    choice: list[Step] = [FLATTEN, elementwise("greater", 0.5)] if single else [Apply("argmax")]
    shares: list[Step] = [FLATTEN, Apply("with_complement")] if single else []
    return Plan(steps, _classifier_methods(model.classes_, choice, shares))


_FAMILIES: dict[Callable[[Any, Flow], Plan], str] = {
    _histogram_boosting: "HistGradientBoostingClassifier HistGradientBoostingRegressor",
    _perceptron: "MLPClassifier MLPRegressor",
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
