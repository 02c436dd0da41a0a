"""A compiled ensemble as an ONNX graph, which is the quickest way for a peer to run trees."""

import numpy as np
from onnx import helper

from tests.support.graphs import save_graph, tensor
from workers.compiler.trees import Trees

_LINKS = {"sigmoid": "LOGISTIC", "softmax": "SOFTMAX"}


def save(plan, width, path):
    """Its one operator gives every class's probability, as a converter's graph does."""
    (trees,) = (step for step in plan.steps if isinstance(step, Trees))
    steps = plan.steps + plan.methods.get("predict_proba", [])
    functions = {getattr(step, "function", "") for step in steps}
    link = next((name for function, name in _LINKS.items() if function in functions), "NONE")

    nodes, roots = trees.nodes, trees.trees["root"].astype(int)
    tree_of = np.repeat(np.arange(len(roots)), np.diff([*roots, len(nodes)]))
    is_leaf = nodes["left"] == np.arange(len(nodes))
    ids = np.arange(len(nodes)) - roots[tree_of]
    lefts = np.where(is_leaf, 0, nodes["left"] - roots[tree_of])

    weights, base = trees.leaves / (len(roots) if link == "NONE" else 1), trees.base
    if len(base) == 2:  # Given one class's share, ONNX Runtime derives the other's.
        weights, base = weights[:, 1:], base[1:]
    leaf, output = np.nonzero(np.ones_like(weights))
    leaf_trees = tree_of[is_leaf][leaf]
    node = helper.make_node(
        "TreeEnsembleClassifier",
        ["x"],
        ["label", "y"],
        domain="ai.onnx.ml",
        classlabels_int64s=list(range(max(2, len(base)))),
        post_transform=link,
        nodes_treeids=tree_of.tolist(),
        nodes_nodeids=ids.tolist(),
        nodes_featureids=trees.features[nodes["source"]].tolist(),
        nodes_values=np.where(is_leaf, 0, nodes["threshold"]).tolist(),
        nodes_modes=np.where(is_leaf, "LEAF", "BRANCH_LEQ").tolist(),
        nodes_truenodeids=lefts.tolist(),
        nodes_falsenodeids=(lefts + ~is_leaf).tolist(),
        class_treeids=leaf_trees.tolist(),
        class_nodeids=ids[is_leaf][leaf].tolist(),
        class_ids=(trees.trees["first_output"][leaf_trees] + output).tolist(),
        class_weights=weights.ravel().tolist(),
        **({"base_values": base.tolist()} if base.any() else {}),
    )
    return save_graph(path, [node], [tensor("x", ["n", width])], [tensor("y", ["n", None])])
