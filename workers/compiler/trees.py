"""Decision trees of any library, laid out for the kernel that walks them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from workers.compiler.steps import NoPlan, Step, kernels
from workers.tensors import Array

MAX_TURNS = 1 << 30


class CategorySplit(NamedTuple):
    goes_right: Array
    """For each code from 0."""
    others_go_right: bool
    """For a code that is negative, or past those."""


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
    categories: Mapping[int, CategorySplit] = {}
    """The nodes that split on a category, and so have no threshold."""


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
    code_counts: Array
    """For each source, how many codes its splits tell apart, or 0 if it is a number."""
    turns_of_node: Array
    """Where each node's bits begin in `turns`: 0 for a threshold. Empty if all are."""
    turns: Array
    """For each split on a category, a bit for each code, then for others, then for missing."""

    def run(self, rows: Array) -> Array:
        totals = np.empty((len(rows), len(self.base)), self.base.dtype)
        totals[:] = self.base
        kernels().add_leaves(
            np.ascontiguousarray(rows),
            self.features,
            self.fills,
            self.code_counts,
            self.trees,
            (self.nodes, self.turns_of_node, self.turns),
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


def pack(trees: Sequence[Tree], base: Array, dtype: str = "float32") -> Trees:
    """Lay out trees that compare values as `dtype`, and add in the dtype of `base`."""
    orders, depths = zip(*map(_breadth_first, trees), strict=True)
    sizes = [len(order) for order in orders]
    roots = np.cumsum([0, *sizes[:-1]])

    def gather(name: str) -> Array:
        return np.concatenate([getattr(t, name)[o] for t, o in zip(trees, orders, strict=True)])

    splits = gather("left") >= 0
    # Breadth first, the children of a tree's n-th split are its nodes 2n + 1 and 2n + 2.
    splits_before: Array = np.cumsum(splits) - splits
    children = np.repeat(roots + 1 - 2 * splits_before[roots], sizes) + 2 * splits_before
    by_category = {
        root + place: tree.categories[node]
        for tree, order, root in zip(trees, orders, roots.tolist(), strict=True)
        if tree.categories
        for place, node in enumerate(order.tolist())
        if node in tree.categories
    }
    feature, missing_left = gather("feature").astype(np.int64), gather("missing_goes_left") != 0
    ways = 3 * feature + missing_left  # A source is a column, and one of three ways to read it.
    ways[list(by_category)] = 3 * feature[list(by_category)] + 2
    sources, source_of_node = np.unique(np.where(splits, ways, 0), return_inverse=True)
    code_counts = np.zeros(len(sources), np.uint32)
    for node, split in by_category.items():
        source = source_of_node[node]
        code_counts[source] = max(code_counts[source], len(split.goes_right), 1)
    turns_of_node, turns = _turns(by_category, code_counts[source_of_node], missing_left)

    nodes = np.zeros(len(splits), node_dtype(dtype))
    nodes["threshold"] = np.where(
        splits & (ways % 3 < 2), _floor(gather("threshold"), dtype), np.inf
    )
    nodes["source"] = source_of_node
    nodes["left"] = np.where(splits, children, np.arange(len(splits)))
    first_outputs = [tree.first_output for tree in trees]
    return Trees(
        base=base,
        trees=np.array(list(zip(roots, depths, first_outputs, strict=True)), TREE_DTYPE),
        nodes=nodes,
        features=(sources // 3).astype(np.uint32),
        fills=np.where(sources % 3, -np.inf, np.inf).astype(dtype),
        code_counts=code_counts,
        turns_of_node=turns_of_node,
        turns=turns,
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


def _turns(
    by_category: Mapping[int, CategorySplit], code_counts: Array, missing_left: Array
) -> tuple[Array, Array]:
    if code_counts.sum(dtype=np.int64) > MAX_TURNS:
        raise NoPlan("The trees split on too many categories.")
    starts = np.zeros(len(code_counts) if by_category else 0, np.uint32)
    bits, size = [np.zeros(1, bool)], 1
    for node, split in by_category.items():
        own = np.full(code_counts[node] + 2, split.others_go_right)
        own[: len(split.goes_right)], own[-1] = split.goes_right, not missing_left[node]
        starts[node], size = size, size + len(own)
        bits.append(own)
    return starts, np.packbits(np.concatenate(bits), bitorder="little")


def _floor(thresholds: Array, dtype: str) -> Array:
    """The thresholds in `dtype` that part its finite values as the given ones do."""
    thresholds = np.minimum(thresholds, np.finfo(dtype).max)
    nearest = thresholds.astype(dtype)
    return np.where(
        nearest > thresholds, np.nextafter(nearest, nearest.dtype.type("-inf")), nearest
    )
