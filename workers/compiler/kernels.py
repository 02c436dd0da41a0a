"""Machine code for plans. It is compiled once and cached on disk, never for a model.

A walk down a tree is a chain of loads that each wait for the last. Near the root it is quicker to
put every split to a whole block of rows, in vector instructions. Further down the kernel takes
several walks a level at a time, with no branches, and the processor overlaps their loads.
Indexes are unsigned to spare Numba's check for negative ones.
"""

from typing import Any

import numpy as np
from numba import from_dtype, int64, njit, types, uint32, uint64

from workers.compiler.trees import TREE_DTYPE, node_dtype
from workers.tensors import Array

Forks = tuple[Array, Array, Array]
"""The nodes, and the two arrays that say where categories turn."""

BLOCK = 64
"""Rows whose values lie side by side, for each of the trees' sources."""

LEAST_SWEPT = 48
"""Fewer rows than this walk all the way."""

TOP_LEVELS = 6
TOP_SPLITS = 2**TOP_LEVELS - 1
"""Those that are put to a whole block. A further level would have too many."""

GROUP = 16
"""Rows that walk the rest of a tree together."""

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
def down(forks: Forks, at: Any, block: Array, member: Any) -> Any:
    nodes, turns_of_node, turns = forks
    node = nodes[at]
    value = block[uint64(node.source) * uint64(BLOCK) + uint64(member)]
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
def _find_top(nodes: Array, tree: Any, top: Array) -> tuple[Any, Any]:
    """How many splits it has put in `top`, and how many levels they cover."""
    count = place = 0
    while place <= 2 * count and count < TOP_SPLITS:  # Each split adds two nodes to a tree.
        top[count] = at = tree.root + uint32(place)
        count += nodes[at].left != at
        place += 1
    return count, int64(tree.depth) if place > 2 * count else TOP_LEVELS


@njit(inline="always")
def _split(nodes: Array, top: Array, place: Any) -> Any:
    """Past the end it is the last again, at which no row is left."""
    at = top[min(place, len(top) - 1)]
    node = nodes[at]
    return at, uint64(node.source) * uint64(BLOCK), node.threshold, node.left


@njit(inline="always")
def _past(split: Any, at: Any, block: Array, member: Any) -> Any:
    own, start, threshold, left = split
    below = uint32(left + uint32(block[start + member] > threshold))
    return below if at == own else at


@njit(_nrt=False)
def _sweep(nodes: Array, top: Array, block: Array, at: Array) -> None:
    """Four splits at a time, or the trips of `at` through memory would take most of it."""
    for place in range(0, len(top), 4):
        a, b = _split(nodes, top, place), _split(nodes, top, place + 1)
        c, d = _split(nodes, top, place + 2), _split(nodes, top, place + 3)
        for member in range(uint64(BLOCK)):
            halfway = _past(b, _past(a, at[member], block, member), block, member)
            at[member] = _past(d, _past(c, halfway, block, member), block, member)


@njit(inline="always")
def _walk_group(forks: Forks, first_level: Any, depth: Any, group: Array, at: Array) -> None:
    for level in range(first_level, depth):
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
def _walk_trees(forks: Forks, trees: Array, block: Array, member: Any, at: Array) -> None:
    for walk in range(uint64(len(trees))):
        at[walk] = trees[walk].root
    moved = uint64(1)
    while moved:
        moved = uint64(0)
        for walk in range(uint64(len(trees))):
            below = down(forks, at[walk], block, member)
            moved |= below ^ uint64(at[walk])
            at[walk] = below


@njit(inline="always")
def _add_leaf(totals: Array, row: Any, first_output: Any, leaves: Array, leaf: Any) -> None:
    if leaves.shape[1] == 1:
        totals[row, first_output] += leaves[leaf, 0]
    elif leaves.shape[1] == 2:  # A loop's start would cost more than these.
        totals[row, 0] += leaves[leaf, 0]
        totals[row, 1] += leaves[leaf, 1]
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
    scratch: Array,
) -> None:
    at, top = scratch[0], scratch[1]
    nodes, has_categories, largest = forks[0], len(forks[1]) > 0, np.finfo(rows.dtype).max
    for start in range(0, len(rows), len(tile) * BLOCK):
        count = min(len(tile) * BLOCK, len(rows) - start)
        sums = totals[start : start + count]
        together = count - count % GROUP
        for row in range(count):
            own = rows[start + row]
            for source in range(len(features)):
                value = read(own[features[source]], fills[source], code_counts[source], largest)
                tile[row // BLOCK, source * BLOCK + row % BLOCK] = value

        sweeps = together >= LEAST_SWEPT and not has_categories
        for tree in trees[: len(trees) if together else 0]:
            splits, levels = _find_top(nodes, tree, top) if sweeps else (0, 0)
            output, root, depth = tree.first_output, tree.root, int64(tree.depth)
            for first_row in range(0, together, BLOCK):
                block, members = tile[first_row // BLOCK], min(BLOCK, together - first_row)
                for member in range(BLOCK):
                    at[member] = root
                _sweep(nodes, top[:splits], block, at)
                for first in range(0, members if levels < depth else 0, GROUP):
                    _walk_group(forks, levels, depth, block[first:], at[first:])
                for member in range(uint64(members)):
                    row = uint64(first_row) + member
                    _add_leaf(sums, row, output, leaves, leaf_of_node[at[member]])

        for first in range(0, len(trees), TREES_AT_ONCE):
            some = trees[first : first + TREES_AT_ONCE]
            for row in range(together, count):
                _walk_trees(forks, some, tile[row // BLOCK], row % BLOCK, at)
                for walk in range(uint64(len(some))):
                    _add_leaf(
                        sums, uint64(row), some[walk].first_output, leaves, leaf_of_node[at[walk]]
                    )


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
    blocks = min(len(rows) // BLOCK + 1, max(1, TILE_BYTES // (BLOCK * fills.nbytes)))
    tile = np.empty((blocks, len(features) * BLOCK), rows.dtype)
    scratch = np.empty((2, BLOCK), np.uint32)
    reading = features, fills, code_counts
    _add_by_tiles(rows, *reading, trees, forks, leaf_of_node, leaves, totals, tile, scratch)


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
