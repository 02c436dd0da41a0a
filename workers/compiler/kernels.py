"""Machine code for plans. It is compiled once and cached on disk, never for a model.

A walk down a tree is a chain of loads that each wait for the last. So the kernel takes several
walks down a level at a time, with no branches, and the processor overlaps their loads.
Indexes are unsigned to spare Numba's check for negative ones.
"""

from typing import Any

import numpy as np
from numba import from_dtype, njit, types, uint64

from workers.compiler.trees import TREE_DTYPE, node_dtype
from workers.tensors import Array

GROUP = 16
"""Rows that go down a tree together."""

SURE_LEVELS = 8
"""Above this depth some row of a group is nearly always still moving, so nobody asks."""

TREES_AT_ONCE = 32
"""Trees that a row outside any group goes down together."""

TILE_BYTES = 1 << 17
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
def _down(nodes: Array, at: Any, group: Array, member: Any) -> Any:
    node = nodes[at]
    value = group[uint64(node.source) * uint64(GROUP) + uint64(member)]
    return uint64(node.left) + uint64(value > node.threshold)


@njit(inline="always")
def _walk_group(nodes: Array, tree: Any, group: Array, at: Array) -> None:
    for member in range(uint64(GROUP)):
        at[member] = _down(nodes, tree.root, group, member)
    for level in range(1, tree.depth):
        for member in range(uint64(GROUP)):
            at[member] = _down(nodes, at[member], group, member)
        if level >= SURE_LEVELS and _all_at_leaves(nodes, at):
            break


@njit(inline="always")
def _all_at_leaves(nodes: Array, at: Array) -> Any:
    member = uint64(0)
    while member < GROUP and nodes[at[member]].left == at[member]:
        member += uint64(1)
    return member == GROUP


@njit(inline="always")
def _walk_trees(nodes: Array, trees: Array, group: Array, member: Any, at: Array) -> None:
    for walk in range(uint64(len(trees))):
        at[walk] = trees[walk].root
    moved = uint64(1)
    while moved:
        moved = uint64(0)
        for walk in range(uint64(len(trees))):
            below = _down(nodes, at[walk], group, member)
            moved |= below ^ at[walk]
            at[walk] = below


@njit(inline="always")
def _add_leaf(totals: Array, row: Any, tree: Any, leaves: Array, leaf: Any) -> None:
    if leaves.shape[1] == 1:
        totals[row, tree.first_output] += leaves[leaf, 0]
    else:
        for output in range(uint64(leaves.shape[1])):
            totals[row, output] += leaves[leaf, output]


@njit(_nrt=False)  # Else Numba counts references to arrays inside the innermost loops.
def _add_by_tiles(
    rows: Array,
    features: Array,
    fills: Array,
    trees: Array,
    nodes: Array,
    leaf_of_node: Array,
    leaves: Array,
    totals: Array,
    tile: Array,
    at: Array,
) -> None:
    groups = len(tile)
    for start in range(0, len(rows), groups * GROUP):
        count = min(groups * GROUP, len(rows) - start)
        sums = totals[start : start + count]
        for row in range(count):
            for source in range(len(features)):
                value = rows[start + row, features[source]]
                value = fills[source] if np.isnan(value) else value
                tile[row // GROUP, source * GROUP + row % GROUP] = value

        whole = count // GROUP
        for tree in trees[: len(trees) if whole else 0]:
            for group in range(uint64(whole)):
                _walk_group(nodes, tree, tile[group], at)
                for member in range(uint64(GROUP)):
                    row = group * uint64(GROUP) + member
                    _add_leaf(sums, row, tree, leaves, leaf_of_node[at[member]])

        for first in range(0, len(trees), TREES_AT_ONCE):
            some = trees[first : first + TREES_AT_ONCE]
            for member in range(count % GROUP):
                _walk_trees(nodes, some, tile[whole], member, at)
                for walk in range(uint64(len(some))):
                    row = uint64(whole * GROUP + member)
                    _add_leaf(sums, row, some[walk], leaves, leaf_of_node[at[walk]])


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
    groups = min(len(rows) // GROUP + 1, max(4, TILE_BYTES // (GROUP * fills.nbytes)))
    tile = np.empty((groups, len(features) * GROUP), rows.dtype)
    at = np.empty(max(TREES_AT_ONCE, GROUP), np.uint64)
    _add_by_tiles(rows, features, fills, trees, nodes, leaf_of_node, leaves, totals, tile, at)
