"""Decision trees of any library, laid out for the kernel that walks them."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from workers.compiler.steps import Step
from workers.tensors import Array


class Tree(NamedTuple):
    """Arrays by node, with the root first. A row goes left if `value <= threshold`."""

    left: Array
    """Negative at a leaf."""
    right: Array
    feature: Array
    threshold: Array
    missing_goes_left: Array
    values: Array
    """What each node adds to the outputs if it is a leaf: nodes by outputs."""
    first_output: int = 0


def node_dtype(threshold: Any) -> np.dtype[Any]:
    """A row moves to `left`, or to `left + 1` if the value of its source exceeds the threshold.

    A leaf is its own `left` and has an infinite threshold, so walking needs no branch.
    """
    return np.dtype([("threshold", threshold), ("source", "u4"), ("left", "u4")])


TREE_DTYPE = np.dtype([("root", "u4"), ("depth", "u4"), ("first_output", "u4")])


class Trees(Step):
    """Adds the leaves that each row reaches to `base`, tree by tree."""

    base: Array
    trees: Array
    nodes: Array
    features: Array
    """For each of the nodes' sources, the column that it reads."""
    fills: Array
    """For each source, what stands in for a missing value: an infinity on the side it goes to."""
    leaf_of_node: Array
    leaves: Array

    def run(self, rows: Array) -> Array:
        totals = np.empty((len(rows), len(self.base)), self.base.dtype)
        totals[:] = self.base
        _kernel()(
            np.ascontiguousarray(rows),
            self.features,
            self.fills,
            self.trees,
            self.nodes,
            self.leaf_of_node,
            self.leaves,
            totals,
        )
        return totals

    def thresholds(self) -> dict[int, Array]:
        """The finite thresholds of each column that has any."""
        splits = self.nodes[np.abs(self.nodes["threshold"]) < np.finfo(np.float32).max]
        columns = self.features[splits["source"]]
        order = np.argsort(columns)
        found, starts = np.unique(columns[order], return_index=True)
        return dict(
            zip(found.tolist(), np.split(splits["threshold"][order], starts[1:]), strict=False)
        )


@cache
def _kernel() -> Any:
    # Plans are written in the model's own environment, which has no need of Numba.
    from workers.compiler.kernels import add_leaves

    return add_leaves


def pack(trees: Sequence[Tree], base: Array) -> Trees:
    """Lay out trees that compare float32 values, and add in the dtype of `base`."""
    orders, depths = zip(*map(_breadth_first, trees), strict=True)
    sizes = [len(order) for order in orders]
    roots = np.cumsum([0, *sizes[:-1]])

    def gather(name: str) -> Array:
        return np.concatenate([getattr(t, name)[o] for t, o in zip(trees, orders, strict=True)])

    splits = gather("left") >= 0
    # Breadth first, the children of a tree's n-th split are its nodes 2n + 1 and 2n + 2.
    splits_before: Array = np.cumsum(splits) - splits
    children = np.repeat(roots + 1 - 2 * splits_before[roots], sizes) + 2 * splits_before
    ways = 2 * gather("feature").astype(np.int64) + gather("missing_goes_left").astype(bool)
    sources, source_of_node = np.unique(np.where(splits, ways, 0), return_inverse=True)

    nodes = np.zeros(len(splits), node_dtype(np.float32))
    nodes["threshold"] = np.where(splits, _floor_float32(gather("threshold")), np.inf)
    nodes["source"] = source_of_node
    nodes["left"] = np.where(splits, children, np.arange(len(splits)))
    first_outputs = [tree.first_output for tree in trees]
    return Trees(
        base=base,
        trees=np.array(list(zip(roots, depths, first_outputs, strict=True)), TREE_DTYPE),
        nodes=nodes,
        features=(sources // 2).astype(np.uint32),
        fills=np.where(sources % 2, -np.inf, np.inf).astype(np.float32),
        leaf_of_node=(np.cumsum(~splits) - ~splits).astype(np.uint32),
        leaves=np.ascontiguousarray(gather("values")[~splits], base.dtype),
    )


def _breadth_first(tree: Tree) -> tuple[Array, int]:
    """The reachable nodes with siblings side by side, and the depth of the deepest."""
    children = np.column_stack((tree.left, tree.right))
    levels = [np.zeros(1, np.intp)]
    while len(parents := levels[-1][tree.left[levels[-1]] >= 0]):
        levels.append(children[parents].ravel())
    return np.concatenate(levels), len(levels) - 1


def _floor_float32(thresholds: Array) -> Array:
    """The float32 thresholds that part finite float32 values as the given ones do."""
    thresholds = np.minimum(thresholds, np.finfo(np.float32).max)
    nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32("-inf")), nearest)
