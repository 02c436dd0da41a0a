"""Machine code for the exact Shapley values of trees, against one baseline.

The instance and the baseline go down a tree together. Where they part over a feature that is still
open, the walk forks: one side takes that feature from the instance, and one from the baseline. A
leaf is then reached by just those mixes that agree with its walk's choices, which settles its share
for each of those features.

All walks go down a level at a time, and are sorted into lists without branches, since a processor
cannot guess where two rows will part.
"""

from typing import Any

import numpy as np
from numba import from_dtype, njit, types, uint64

from workers.compiler.kernels import BLOCK, Forks, constant, down, forks_type, read
from workers.compiler.trees import TREE_DTYPE
from workers.tensors import Array

NODES_AT_ONCE = 4096
"""Trees are walked together up to this many nodes, which keeps their walks in the cache."""

WALK = np.dtype(
    [
        # A bit for each feature, modulo 64, that it takes from the instance; from the baseline.
        ("own", "u8"),
        ("other", "u8"),
        ("gain", "f8"),
        ("loss", "f8"),
        ("node", "u4"),
        ("counts", "u4"),  # How many features it takes from each side, as a place in `shares`.
        ("first_output", "u4"),
        ("parent", "u4"),
        ("feature", "u4"),
    ],
    align=True,
)
"""A walk runs from a root or a fork, to a leaf or the next fork."""


@njit(inline="always")
def _choice(walks: Array, at: Any, roots: Any, feature: Any) -> Any:
    """1 if the walk has this feature from the instance, 2 if from the baseline, or else 0."""
    while at >= roots and walks[at].feature != feature:
        at = uint64(walks[at].parent)
    return uint64(0) if at < roots else uint64(1) + (at - roots & uint64(1))


@njit(inline="always")
def _sort(nodes: Array, at: Any, node: Any, lists: Array, moving: Any, ended: Any) -> Any:
    """Put a new walk among those that move or those that have ended. Returns their counts."""
    ends = uint64(nodes[node].left == node)
    lists[0, moving] = lists[1, ended] = at
    return moving + uint64(1) - ends, ended + ends


@njit(_nrt=False)
def _walk(
    forks: Forks,
    trees: Array,
    pair: Array,
    feature_of_source: Array,
    many_features: bool,
    stride: Any,
    walks: Array,
    lists: Array,
) -> Any:
    """Returns how many walks there are. Those that end at leaves are left in the second list."""
    nodes, one = forks[0], uint64(1)
    moving, ended, forking, splits = lists[0], lists[1], lists[2], lists[3]
    roots = total = uint64(len(trees))
    count = leaves = uint64(0)
    for at in range(roots):
        walk = walks[at]
        walk.own = walk.other = walk.counts = 0
        walk.node, walk.first_output = trees[at].root, trees[at].first_output
        count, leaves = _sort(nodes, at, uint64(walk.node), lists, count, leaves)
    while count:
        kept = parted = uint64(0)
        for place in range(count):
            at = uint64(moving[place])
            walk = walks[at]
            node = uint64(walk.node)
            own, other = down(forks, node, pair, 0), down(forks, node, pair, 1)
            feature = uint64(feature_of_source[nodes[node].source])
            bit = feature & uint64(63)
            choice = (walk.own >> bit & one) | (walk.other >> bit & one) << one
            if many_features and choice and own != other:
                choice = _choice(walks, at, roots, feature)
            parts = uint64(own != other) & uint64(choice == 0)
            walk.node = below = other if choice & uint64(2) else own
            ends = uint64(nodes[below].left == below) & ~parts
            moving[kept] = ended[leaves] = forking[parted] = at
            splits[parted] = node
            kept += one - parts - ends
            parted += parts
            leaves += ends
        for place in range(parted):
            at, node = uint64(forking[place]), nodes[splits[place]]
            walk, left = walks[at], uint64(node.left)
            feature = uint64(feature_of_source[node.source])
            mark = one << (feature & uint64(63))
            first, second = walks[total], walks[total + one]
            first.node, second.node = walk.node, left + left + one - uint64(walk.node)
            first.own, first.other = walk.own | mark, walk.other
            second.own, second.other = walk.own, walk.other | mark
            first.counts, second.counts = walk.counts + stride, walk.counts + one
            first.first_output = second.first_output = walk.first_output
            first.parent = second.parent = at
            first.feature = second.feature = feature
            kept, leaves = _sort(nodes, total, uint64(first.node), lists, kept, leaves)
            kept, leaves = _sort(nodes, total + one, uint64(second.node), lists, kept, leaves)
            total += uint64(2)
        count = kept
    return total


@njit(_nrt=False)
def _share_out(
    ends: Any, output: Any, roots: Any, total: Any, walks: Array, ended: Array, values: Array
) -> None:
    leaf_of_node, leaves, shares = ends
    flat, forks, one = shares.flat, (total - roots) >> uint64(1), uint64(1)
    for place in range(roots + forks):
        walk = walks[ended[place]]
        column = uint64(output) - uint64(walk.first_output)
        value = leaves[leaf_of_node[walk.node], column] if column < uint64(leaves.shape[1]) else 0.0
        share = uint64(walk.counts) << one
        walk.gain, walk.loss = value * flat[share], value * flat[share + one]
    for fork in range(forks):  # From the last, so that a fork's own forks come before it.
        at = total - (uint64(fork) + one << one)
        first, second = walks[at], walks[at + one]
        values[first.feature] += first.gain - second.loss
        parent = walks[first.parent]
        parent.gain, parent.loss = first.gain + second.gain, first.loss + second.loss


def _signature(value: str, total: str) -> Any:
    return types.void(
        constant(value, 2),
        types.Tuple([constant("u4"), constant(value), constant("u4"), constant("i8")]),
        constant(TREE_DTYPE),
        forks_type(value),
        types.Tuple([constant("u4"), constant(total, 2), constant("f8", 3)]),
        constant("i8", 2),
        types.Array(from_dtype(np.dtype("f8")), 3, "C"),
    )


@njit(
    [_signature("f4", "f4"), _signature("f4", "f8"), _signature("f8", "f8")], cache=True, nogil=True
)
def add_shapley_values(
    rows: Array, sources: Any, trees: Array, forks: Forks, ends: Any, outputs: Array, values: Array
) -> None:
    """`rows` has the instances, and then as many baselines."""
    columns, fills, code_counts, feature_of_source = sources
    pairs, largest, stride = len(values), np.finfo(rows.dtype).max, uint64(len(ends[2]))
    pair = np.empty(len(columns) * BLOCK, rows.dtype)
    walks, lists = np.empty(NODES_AT_ONCE, WALK), np.empty((4, NODES_AT_ONCE + 1), np.uint32)
    start = 0
    while start < len(trees):
        stop = start + 1
        while stop + 1 < len(trees) and trees[stop + 1].root - trees[start].root <= NODES_AT_ONCE:
            stop += 1
        size = (trees[stop].root if stop < len(trees) else len(forks[0])) - trees[start].root
        if size > len(walks):
            walks, lists = np.empty(size, WALK), np.empty((4, size + 1), np.uint32)
        some, start = trees[start:stop], stop
        for row in range(pairs):
            for source in range(len(columns)):
                for side in range(2):
                    value = rows[row + side * pairs, columns[source]]
                    value = read(value, fills[source], code_counts[source], largest)
                    pair[source * BLOCK + side] = value
            wide = values.shape[2] > 64
            total = _walk(forks, some, pair, feature_of_source, wide, stride, walks, lists)
            for place in range(outputs.shape[1]):
                output, roots = outputs[row, place], uint64(len(some))
                _share_out(ends, output, roots, total, walks, lists[1], values[row, place])
