"""Plans for the ONNX graphs that converters make of tree ensembles.

The plan's methods are the graph's outputs. Any other graph is left to ONNX Runtime, whose matrix
products no plan would better.
"""

import mmap
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from workers.compiler.lowering import FLATTEN, elementwise, label
from workers.compiler.plan import Plan
from workers.compiler.steps import Apply, ByClass, NoPlan, Step
from workers.compiler.trees import Tree, pack
from workers.signature import Signature
from workers.tensors import Array

_TRANSFORMS: dict[str, list[Step]] = {
    "NONE": [],
    "LOGISTIC": [Apply("sigmoid")],
    "SOFTMAX": [Apply("softmax")],
}
_FLOAT, _INT64, _STRING = 1, 7, 8
"""ONNX's numbers for these types."""

Attributes = dict[str, Any]


class _Value(NamedTuple):
    """One of the graph's tensors: the steps to it from the input, or else from the trees' sums."""

    steps: list[Step]
    type: int
    after_trees: bool = True


def compile_graph(path: Path, signature: Signature) -> Plan:
    graph, (field, *others) = _graph_with_trees(path), signature.inputs
    if others or field.dtype != "float32" or len(field.shape) != 1 or None in field.shape:
        raise NoPlan("The graph does not take one row of float32.")
    from onnx.numpy_helper import to_array

    constants = {tensor.name: to_array(tensor) for tensor in graph.initializer}
    values, shared = {field.name: _Value([], _FLOAT, after_trees=False)}, None
    for node in graph.node:
        kind, said, given = node.op_type, _attributes(node), values.get(node.input[0])
        others_given = [constants.get(name) for name in node.input[1:]]
        if given is None or any(other is None for other in others_given):
            raise NoPlan(f"There is no plan for the graph's {kind}.")
        if kind in _ENSEMBLES and shared is None:
            sums, ends = _ENSEMBLES[kind](said)
            shared = given.steps + sums
            values |= zip(node.output, ends, strict=True)
        else:
            further = _steps_of(kind, said, given, others_given)
            values[node.output[0]] = given._replace(steps=given.steps + further)
    outputs = {output.name: values.get(output.name) for output in graph.output}
    if shared is None or not all(value and value.after_trees for value in outputs.values()):
        raise NoPlan("The graph has an output that is not its trees'.")
    return Plan(shared, {name: values[name].steps for name in outputs})


def _steps_of(kind: str, said: Attributes, given: _Value, constants: list[Any]) -> list[Step]:
    """For the operators that converters put before and after trees."""
    if kind == "Identity" or (kind == "Cast" and said["to"] == given.type):
        return []
    if kind == "Mul" and constants[0].ndim <= 1:
        return [elementwise("multiply", constants[0])]
    if kind == "Scaler":
        offset, scale = (np.array(said[name], np.float32) for name in ("offset", "scale"))
        return [elementwise("subtract", offset), elementwise("multiply", scale)]
    if kind == "ZipMap":
        return [ByClass(_classes(said))]
    raise NoPlan(f"There is no plan for the graph's {kind}.")


def _graph_with_trees(path: Path) -> Any:
    """A network's file may be gigabytes, so it is searched before it is parsed."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        if content.find(b"TreeEnsemble") < 0:
            raise NoPlan("Only a graph of trees has a plan.")
    import onnx

    return onnx.load(path, format="protobuf", load_external_data=False).graph


def _attributes(node: Any) -> Attributes:
    from onnx.helper import get_attribute_value

    said = {attribute.name: get_attribute_value(attribute) for attribute in node.attribute}
    if any(name.endswith("_as_tensor") for name in said):
        raise NoPlan("The trees are in double precision.")
    return {k: v.decode() if type(v) is bytes else v for k, v in said.items()}


def _classes(said: Attributes) -> Array:
    texts = [text.decode() for text in said.get("classlabels_strings", ())]
    return np.array(texts or said["classlabels_int64s"])


def _transform(said: Attributes) -> list[Step]:
    if (name := said.get("post_transform", "NONE")) not in _TRANSFORMS:
        raise NoPlan(f"There is no plan for the transform {name}.")
    return _TRANSFORMS[name]


def _regressor(said: Attributes) -> tuple[list[Step], list[_Value]]:
    if said.get("aggregate_function", "SUM") != "SUM":
        raise NoPlan("The trees are not added up.")
    return _sums(said, "target", said["target_ids"], said["n_targets"]), [
        _Value(_transform(said), _FLOAT)
    ]


def _classifier(said: Attributes) -> tuple[list[Step], list[_Value]]:
    """The steps that its label and its scores share, and then those of each."""
    classes, ids = _classes(said), said["class_ids"]
    if len(classes) > 2 or len(set(ids)) > 1:
        sums, shares = _sums(said, "class", ids, len(classes)), _transform(said)
        choice: list[Step] = [Apply("argmax")]
    else:  # The one score is the second class's: a share if no weight is negative, else log-odds.
        sums, is_share = _sums(said, "class", [0] * len(ids), 1), min(said["class_weights"]) >= 0
        choice = [FLATTEN, elementwise("greater", 0.5 * is_share)]
        shares = [*([] if is_share else _transform(said)), FLATTEN, Apply("with_complement")]
    label_type = _STRING if classes.dtype.kind == "U" else _INT64
    return sums, [_Value([*choice, label(classes)], label_type), _Value(shares, _FLOAT)]


_ENSEMBLES = {"TreeEnsembleClassifier": _classifier, "TreeEnsembleRegressor": _regressor}


def _sums(said: Attributes, prefix: str, output_ids: list[int], outputs: int) -> list[Step]:
    """ONNX Runtime adds the base last."""
    names = "treeids", "nodeids", "featureids", "values", "modes", "truenodeids", "falsenodeids"
    nodes = {name: np.array(said[f"nodes_{name}"]) for name in names}
    tracks = said.get("nodes_missing_value_tracks_true") or [0] * len(nodes["modes"])
    leaves = {
        name: np.array(said[f"{prefix}_{name}"]) for name in ("treeids", "nodeids", "weights")
    }
    of_nodes = _by_tree(nodes | {"missing_is_true": np.array(tracks, bool)})
    of_leaves = _by_tree(leaves | {"outputs": np.array(output_ids)})
    one_each = all(len(set(own["outputs"])) == 1 for own in of_leaves.values())
    trees = [_tree(own, of_leaves[n], 1 if one_each else outputs) for n, own in of_nodes.items()]
    base = np.array(said.get("base_values") or [0], np.float32)
    return [pack(trees, np.zeros(outputs, np.float32)), elementwise("add", base[-outputs:])]


def _by_tree(columns: dict[str, Array]) -> dict[int, dict[str, Array]]:
    order = np.argsort(columns["treeids"], kind="stable")
    numbers, starts = np.unique(columns["treeids"][order], return_index=True)
    return {
        number: {name: column[own] for name, column in columns.items()}
        for number, own in zip(numbers.tolist(), np.split(order, starts[1:]), strict=True)
    }


def _tree(nodes: dict[str, Array], leaves: dict[str, Array], width: int) -> Tree:
    """Its first node is its root, and the ids of its nodes may be in any order."""
    modes, by_id = nodes["modes"], np.argsort(nodes["nodeids"])
    if not np.isin(modes, [b"LEAF", b"BRANCH_LEQ", b"BRANCH_LT"]).all():
        raise NoPlan("The trees have splits other than by less or equal.")

    def places(ids: Array) -> Array:
        found: Array = by_id[np.searchsorted(nodes["nodeids"], ids, sorter=by_id)]
        return found

    is_leaf, thresholds = modes == b"LEAF", nodes["values"].astype(np.float32)
    first_output = int(leaves["outputs"][0]) if width == 1 else 0
    values = np.zeros((len(modes), width), np.float32)
    np.add.at(
        values, (places(leaves["nodeids"]), leaves["outputs"] - first_output), leaves["weights"]
    )
    return Tree(
        np.where(is_leaf, -1, places(nodes["truenodeids"] * ~is_leaf)),
        places(nodes["falsenodeids"] * ~is_leaf),
        nodes["featureids"],
        np.where(modes == b"BRANCH_LT", np.nextafter(thresholds, np.float32("-inf")), thresholds),
        nodes["missing_is_true"],
        values,
        first_output,
    )
