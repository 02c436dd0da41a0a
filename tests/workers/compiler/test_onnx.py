"""Plans for graphs of trees, against ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import TensorProto, helper

from tests.support.graphs import save_graph, save_perceptron, tensor
from tests.support.models import compiled, load
from workers.compiler.models import compile_model
from workers.compiler.steps import NoPlan

WIDTH = 3
ML = {"domain": "ai.onnx.ml"}


def forest(random, prefix, outputs_of, lowest):
    """The attributes of some lopsided trees. `outputs_of` says which a tree's leaves add to."""
    nodes, leaves = [], []
    for tree in range(6):
        ends = [0]
        for below in range(1, 2 * random.integers(1, 12), 2):
            split = str(random.choice(["BRANCH_LEQ", "BRANCH_LT"])), random.integers(WIDTH)
            where = random.normal(), below, below + 1, random.integers(2)
            nodes.append((tree, ends.pop(random.integers(len(ends))), *split, *where))
            ends += below, below + 1
        nodes += [(tree, end, "LEAF", 0, 0.0, 0, 0, 0) for end in ends]
        leaves += [
            (tree, e, o, random.uniform(lowest, 0.2)) for e in ends for o in outputs_of(tree)
        ]
    names = "treeids nodeids modes featureids values truenodeids falsenodeids"
    names = [f"nodes_{name}" for name in [*names.split(), "missing_value_tracks_true"]]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = [*zip(*sorted(nodes), strict=True), *zip(*leaves, strict=True)]
    return dict(zip(names, (np.array(column).tolist() for column in columns), strict=True))


def save_classifier(path, seed, classes, transform, each_tree_one, zipped):
    def outputs_of(tree):
        return [0] if len(classes) == 2 else [tree % 3] if each_tree_one else range(3)

    trees = forest(np.random.default_rng(seed), "class", outputs_of, -0.2 * (transform != "NONE"))
    is_text = isinstance(classes[0], str)
    named = {"classlabels_strings" if is_text else "classlabels_int64s": classes, **ML}
    nodes = [
        helper.make_node(
            "Scaler", ["x"], ["scaled"], offset=[0.1, 2, -3.0], scale=[1, 0.3, 7.0], **ML
        ),
        helper.make_node(
            "TreeEnsembleClassifier",
            ["scaled"],
            ["label", "scores"],
            post_transform=transform,
            **trees,
            **named,
        ),
        helper.make_node("ZipMap", ["scores"], ["shares"], **named)
        if zipped
        else helper.make_node("Identity", ["scores"], ["shares"]),
    ]
    kind = TensorProto.STRING if is_text else TensorProto.INT64
    outputs = [tensor("label", None, kind), helper.make_empty_tensor_value_info("shares")]
    return save_graph(path, nodes, [tensor("x", ["n", WIDTH])], outputs)


def rows_with_gaps():
    random = np.random.default_rng(1)
    rows = random.normal([0, 2, -3], [1, 3, 0.2], (100, WIDTH)).astype("f4")
    return np.where(random.random(rows.shape) < 0.1, np.nan, rows)


def as_numbers(shares):
    return [list(row.values()) if isinstance(row, dict) else row for row in shares]


@settings(max_examples=25)
@given(
    seed=st.integers(0, 1000),
    kind=st.sampled_from(
        [([3, 7], "NONE"), (["no", "yes"], "LOGISTIC"), ([1, 2, 5], "SOFTMAX"), ([*"abc"], "NONE")]
    ),
    each_tree_one=st.booleans(),
    zipped=st.booleans(),
)
def test_a_classifier(tmp_path_factory, seed, kind, each_tree_one, zipped):
    folder, rows = tmp_path_factory.mktemp("graph"), {"x": rows_with_gaps()}
    path = save_classifier(folder / "model.onnx", seed, *kind, each_tree_one, zipped)
    labels, shares = onnxruntime.InferenceSession(path).run(None, rows)
    found = compiled(load(folder)).run("predict", rows)
    assert found["label"].tolist() == labels.tolist()
    np.testing.assert_allclose(as_numbers(found["shares"]), as_numbers(shares), atol=1e-6)


def test_a_regressor_to_the_bit(tmp_path):
    trees = forest(np.random.default_rng(0), "target", lambda tree: range(2), -0.2)
    node = helper.make_node(
        "TreeEnsembleRegressor", ["x"], ["y"], n_targets=2, base_values=[0.3, 9.0], **trees, **ML
    )
    save_graph(tmp_path / "m", [node], [tensor("x", ["n", WIDTH])], [tensor("y", None)])
    (expected,) = load(tmp_path).model.run(None, rows := {"x": rows_with_gaps()})
    assert compiled(load(tmp_path)).run("predict", rows)["y"].tolist() == expected.tolist()


def test_a_network_is_left_to_the_library(tmp_path):
    runtime = load(save_perceptron(tmp_path / "model.onnx", (3, 4, 2)).parent)
    with pytest.raises(NoPlan, match="Only a graph of trees"):
        compile_model(runtime.model, runtime.signature)


def test_a_deployed_graph_is_compiled_and_explained(roost, tmp_path):
    path = save_classifier(tmp_path / "model.onnx", 0, [*"abc"], "NONE", False, True)
    version = roost.upload(path)
    assert roost.call("GET", f"{roost.url}/v1/{version}")["noPlanReason"] == ""
    endpoint, row = roost.serve(version), [0.5, 1.0, -3.0]
    (label,), (shares,) = onnxruntime.InferenceSession(path).run(None, {"x": np.float32([row])})
    assert roost.predict(endpoint, [row]) == [{"label": label, "shares": shares}]
    explained = roost.call("POST", f"endpoints/{endpoint}:explain", {"instances": [row]})
    (attribution,) = explained["explanations"][0]["attributions"]
    assert attribution["instanceOutputValue"] == pytest.approx(max(shares.values()))
