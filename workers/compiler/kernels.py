"""Machine code for plans. It is compiled once and cached on disk, never for a model.

A walk down a tree is a chain of loads that each wait for the last. So the kernel takes several
walks down a level at a time, with no branches, and the processor overlaps their loads.
Indexes are unsigned to spare Numba's check for negative ones.
"""

from typing import Any

import numpy as np
from numba import from_dtype, int64, njit, types, uint64

from workers.compiler.trees import TREE_DTYPE, node_dtype
from workers.tensors import Array

Forks = tuple[Array, Array, Array]
"""The nodes, and the two arrays that say where categories turn."""

GROUP = 16
"""Rows that go down a tree together."""

SURE_LEVELS = 8
"""Above this depth some row of a group is nearly always still moving, so nobody asks."""

TREES_AT_ONCE = 32
"""Trees that a row outside any group goes down together."""

TILE_BYTES = 1 << 17
"""The rows that visit a tree before the next tree's turn take about this much cache."""


def constant(dtype: Any, axes: int = 1) -> Any:
    dtype = np.dtype(dtype)
    return types.Array(from_dtype(dtype), axes, "C", readonly=True, aligned=dtype.names is None)


def forks_type(value: str) -> Any:
    return types.Tuple([constant(node_dtype(value)), constant("u4"), constant("u1")])


def _signature(value: str, total: str) -> Any:
    return types.void(
        constant(value, 2),
        constant("u4"),
        constant(value),
        constant("u4"),
        constant(TREE_DTYPE),
        forks_type(value),
        constant("u4"),
        constant(total, 2),
        types.Array(from_dtype(np.dtype(total)), 2, "C"),
    )


@njit(inline="always")
def down(forks: Forks, at: Any, group: Array, member: Any) -> Any:
    nodes, turns_of_node, turns = forks
    node = nodes[at]
    value = group[uint64(node.source) * uint64(GROUP) + uint64(member)]
    right = uint64(value > node.threshold)
    if len(turns_of_node):
        start = uint64(turns_of_node[at])
        bit = start + uint64(int64(value if start else 0))
        right |= uint64(turns[bit >> uint64(3)]) >> (bit & uint64(7)) & uint64(1)
    return uint64(node.left) + right


@njit(inline="always")
def read(value: Any, fill: Any, codes: Any, largest: Any) -> Any:
    if not codes:  # Infinity is kept for a missing value that must go right.
        return fill if np.isnan(value) else min(value, largest)
    return codes + 1 if np.isnan(value) else np.trunc(value) if -1 < value < codes else codes


@njit(inline="always")
def _walk_group(forks: Forks, tree: Any, group: Array, at: Array) -> None:
    for member in range(uint64(GROUP)):
        at[member] = down(forks, tree.root, group, member)
    for level in range(1, tree.depth):
        for member in range(uint64(GROUP)):
            at[member] = down(forks, at[member], group, member)
        if level >= SURE_LEVELS and _all_at_leaves(forks[0], at):
            break


@njit(inline="always")
def _all_at_leaves(nodes: Array, at: Array) -> Any:
    member = uint64(0)
    while member < GROUP and nodes[at[member]].left == at[member]:
        member += uint64(1)
    return member == GROUP


@njit(inline="always")
def _walk_trees(forks: Forks, trees: Array, group: Array, member: Any, at: Array) -> None:
    for walk in range(uint64(len(trees))):
        at[walk] = trees[walk].root
    moved = uint64(1)
    while moved:
        moved = uint64(0)
        for walk in range(uint64(len(trees))):
            below = down(forks, at[walk], group, member)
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
    code_counts: Array,
    trees: Array,
    forks: Forks,
    leaf_of_node: Array,
    leaves: Array,
    totals: Array,
    tile: Array,
    at: Array,
) -> None:
    groups, largest = len(tile), np.finfo(rows.dtype).max
    for start in range(0, len(rows), groups * GROUP):
        count = min(groups * GROUP, len(rows) - start)
        sums = totals[start : start + count]
        for row in range(count):
            for source in range(len(features)):
                value = rows[start + row, features[source]]
                value = read(value, fills[source], code_counts[source], largest)
                tile[row // GROUP, source * GROUP + row % GROUP] = value

        whole = count // GROUP
        for tree in trees[: len(trees) if whole else 0]:
            for group in range(uint64(whole)):
                _walk_group(forks, tree, tile[group], at)
                for member in range(uint64(GROUP)):
                    row = group * uint64(GROUP) + member
                    _add_leaf(sums, row, tree, leaves, leaf_of_node[at[member]])

        for first in range(0, len(trees), TREES_AT_ONCE):
            some = trees[first : first + TREES_AT_ONCE]
            for member in range(count % GROUP):
                _walk_trees(forks, some, tile[whole], member, at)
                for walk in range(uint64(len(some))):
                    row = uint64(whole * GROUP + member)
                    _add_leaf(sums, row, some[walk], leaves, leaf_of_node[at[walk]])


@njit(
    [_signature("f4", "f4"), _signature("f4", "f8"), _signature("f8", "f8")], cache=True, nogil=True
)
def add_leaves(
    rows: Array,
    features: Array,
    fills: Array,
    code_counts: Array,
    trees: Array,
    forks: Forks,
    leaf_of_node: Array,
    leaves: Array,
    totals: Array,
) -> None:
    """Each row's leaves are added in tree order, so its sum does not depend on its batch."""
    groups = min(len(rows) // GROUP + 1, max(4, TILE_BYTES // (GROUP * fills.nbytes)))
    tile = np.empty((groups, len(features) * GROUP), rows.dtype)
    at = np.empty(max(TREES_AT_ONCE, GROUP), np.uint64)
    _add_by_tiles(
        rows, features, fills, code_counts, trees, forks, leaf_of_node, leaves, totals, tile, at
    )


@njit(
    types.boolean(
        constant("f8", 2),
        *map(constant, ["i8", "f8", "?", "i8", "i8", "f8"]),
        types.float64[:, ::1],
    ),
    cache=True,
    nogil=True,
)
def look_up(
    rows: Array,
    key_starts: Array,
    keys: Array,
    refused: Array,
    entry_starts: Array,
    outputs: Array,
    values: Array,
    result: Array,
) -> bool:
    """Write each value's entry into a zeroed `result`, or return False if one is refused."""
    for row in range(len(rows)):
        for column in range(rows.shape[1]):
            value, first, end = rows[row, column], key_starts[column], key_starts[column + 1]
            if np.isnan(value):
                place = end
            else:
                place = first + int(value) if 0 <= value < end - first else first
                if keys[place] != value:  # A code is its own place. Other numbers are searched for.
                    place = first + np.searchsorted(keys[first:end], value)
                    place = place if place < end and keys[place] == value else end + 1
            entry = place + 2 * column
            if refused[entry]:
                return False
            for at in range(entry_starts[entry], entry_starts[entry + 1]):
                result[row, outputs[at]] = values[at]
    return True
