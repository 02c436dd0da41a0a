"""Reads from a SavedModel's graph whether one row's values could steer another row's answer.

Made-up rows show any fixed mixing of rows. They may miss a branch, or a maximum over the batch.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

_REDUCTIONS = ("All", "Any", "ArgMax", "ArgMin", "EuclideanNorm", "Max", "Mean", "Min", "Sum")
_STEERED_BY_VALUES = re.compile(
    r"(Stateless)?(If|Case)|(Ref)?Switch|Where|Unique.*|ListDiff|.*Bincount|.*Segment.*|Sparse.*"
    r"|Ragged.*|Dynamic(Partition|Stitch)|.*PyFunc.*|NonMaxSuppression.*|Xla.*"
)


def may_mix_rows(graph: Any, fetches: Sequence[str], feeds: Sequence[str]) -> bool:
    functions = {each.signature.name: each.node_def for each in graph.library.function}
    nodes = {node.name: node for node in graph.node}
    waiting = [(nodes, _needed(nodes, fetches, feeds))]
    seen: set[str] = set()
    while waiting:
        scope, used = waiting.pop()
        for node in used:
            if _STEERED_BY_VALUES.fullmatch(node.op) or _reduces_rows(node, scope):
                return True
            for name in {node.op, *(value.func.name for value in node.attr.values())} - seen:
                if name in functions:
                    seen.add(name)
                    waiting.append(
                        ({each.name: each for each in functions[name]}, iter(functions[name]))
                    )
    return False


def _node_of(tensor: str) -> str:
    return tensor.lstrip("^").partition(":")[0]


def _needed(
    nodes: Mapping[str, Any], fetches: Sequence[str], feeds: Sequence[str]
) -> Iterator[Any]:
    waiting, seen = list(map(_node_of, fetches)), set(map(_node_of, feeds))
    while waiting:
        if (name := waiting.pop()) not in seen:
            seen.add(name)
            waiting += map(_node_of, nodes[name].input)
            yield nodes[name]


def _reduces_rows(node: Any, scope: Mapping[str, Any]) -> bool:
    if node.op not in _REDUCTIONS:
        return False
    if (axes := scope.get(_node_of(node.input[1]))) is None or axes.op != "Const":
        return True
    tensor = axes.attr["value"].tensor
    # As 32-bit words. The upper half of a 64-bit axis then reads as 0, which errs on the safe side.
    return 0 in [*tensor.int_val, *tensor.int64_val, *np.frombuffer(tensor.tensor_content, "<i4")]
