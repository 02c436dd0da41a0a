"""Machine code for plans. It is compiled once and cached on disk, never for a model.

A walk down one tree is a chain of loads that each wait for the last. So the kernel moves many
walks down a level at a time, with no branches, and the processor overlaps their loads.
Indexes are unsigned to spare Numba's check for negative ones.
"""

from typing import Any

import numpy as np
from numba import from_dtype, njit, types, uint64

from workers.compiler.trees import TREE_DTYPE, node_dtype
from workers.tensors import Array

WALKS = 32
"""How many walks move together."""

TILE_BYTES = 1 << 15
"""The rows that visit a tree before the next tree's turn take about this much cache."""


def _constant(dtype: Any, axes: int = 1) -> Any:
    dtype = np.dtype(dtype)
    return types.Array(from_dtype(dtype), axes, "C", readonly=True, aligned=dtype.names is None)


def _signature(value: str, total: str) -> Any:
    return types.void(
        _constant(value, 2),
        _constant("u4"),
        _constant(value),
        _constant(TREE_DTYPE),
        _constant(node_dtype(value)),
        _constant("u4"),
        _constant(total, 2),
        types.Array(from_dtype(np.dtype(total)), 2, "C"),
    )


@njit(inline="always")
def _walk_rows(tile: Array, row: Any, tree: Any, nodes: Array, at: Array) -> None:
    """Take WALKS rows of the tile down one tree."""
    at[:] = tree.root
    for _ in range(tree.depth):
        moved = uint64(0)
        for walk in range(uint64(WALKS)):
            node = nodes[at[walk]]
            below = uint64(node.left) + uint64(tile[node.source, row + walk] > node.threshold)
            moved |= below ^ at[walk]
            at[walk] = below
        if not moved:
            break


@njit(inline="always")
def _walk_trees(tile: Array, row: Any, trees: Array, nodes: Array, at: Array) -> None:
    """Take one row of the tile down as many as WALKS trees."""
    for walk in range(uint64(len(trees))):
        at[walk] = trees[walk].root
    moved = uint64(1)
    while moved:
        moved = uint64(0)
        for walk in range(uint64(len(trees))):
            node = nodes[at[walk]]
            below = uint64(node.left) + uint64(tile[node.source, row] > node.threshold)
            moved |= below ^ at[walk]
            at[walk] = below


@njit(inline="always")
def _add_leaf(totals: Array, row: Any, tree: Any, leaves: Array, leaf: Any) -> None:
    for output in range(uint64(leaves.shape[1])):
        totals[row, tree.first_output + output] += leaves[leaf, output]


@njit([_signature("f4", "f4"), _signature("f4", "f8")], cache=True, nogil=True)
def add_leaves(
    rows: Array,
    features: Array,
    fills: Array,
    trees: Array,
    nodes: Array,
    leaf_of_node: Array,
    leaves: Array,
    totals: Array,
) -> None:
    """Each row's leaves are added in tree order, so its sum does not depend on its batch."""
    tile_rows = min(len(rows), WALKS * max(1, TILE_BYTES // (WALKS * fills.nbytes)))
    tile = np.empty((len(features), tile_rows), rows.dtype)
    at = np.empty(WALKS, np.uint64)
    for start in range(0, len(rows), tile_rows):
        count = min(tile_rows, len(rows) - start)
        sums = totals[start : start + count]
        for row in range(count):
            for source in range(len(features)):
                value = rows[start + row, features[source]]
                tile[source, row] = fills[source] if np.isnan(value) else value

        grouped = count - count % WALKS
        for tree in trees[: len(trees) if grouped else 0]:
            for row in range(uint64(0), uint64(grouped), uint64(WALKS)):
                _walk_rows(tile, row, tree, nodes, at)
                for walk in range(uint64(WALKS)):
                    _add_leaf(sums, row + walk, tree, leaves, leaf_of_node[at[walk]])

        for first in range(0, len(trees), WALKS):
            some = trees[first : first + WALKS]
            for row in range(uint64(grouped), uint64(count)):
                _walk_trees(tile, row, some, nodes, at)
                for walk in range(uint64(len(some))):
                    _add_leaf(sums, row, some[walk], leaves, leaf_of_node[at[walk]])
