"""Exact Shapley values for a plan whose output is a sum: of weighted columns, or of trees."""

import math
from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from workers.compiler.lookup import Lookup
from workers.compiler.plan import Branches, Plan, run_steps
from workers.compiler.steps import Apply, Elementwise, Linear, Step
from workers.compiler.trees import Trees
from workers.tensors import Array

TREE_COST = 32
"""Explaining a row with trees costs about as much as predicting this many."""


@cache
def _kernel() -> Any:
    return import_module("workers.explain.kernel")  # Only a fork of the warm parent has Numba.


class Additive:
    """Every step before the sum works column by column, so each term has one input behind it."""

    def __init__(self, before: Sequence[Step], total: Linear | Trees, scale: float, width: int):
        self._before = before
        self._total = total
        self._scale = scale
        self._origins = _origins(before, np.arange(width))
        self.cost = 2
        if isinstance(total, Trees):
            self.cost = TREE_COST
            self._origins = self._origins[total.features]
            self._shares = _shares(min(width, int(total.trees["depth"].max())))

    @classmethod
    def of(cls, plan: Plan, method: str, width: int) -> "Additive | None":
        steps = [*plan.steps, *plan.methods[method]]
        for at, step in enumerate(steps):
            if isinstance(step, Linear | Trees):
                scale = math.prod(map(_factor, steps[at + 1 :]))
                return None if math.isnan(scale) else cls(steps[:at], step, scale, width)
        return None

    def values(
        self, instances: Array, baselines: Array, outputs: Array, of_cell: Array, features: int
    ) -> Array:
        """For each pair of an instance and a baseline, its `outputs` by the features."""
        rows = run_steps(self._before, np.concatenate((instances, baselines)))
        # A cell that is held is the same on both sides, so it adds nothing to any feature.
        feature_of_term = np.maximum(of_cell[self._origins], 0)
        total, pairs = self._total, len(instances)
        values = np.zeros((*outputs.shape, features))
        if isinstance(total, Linear):
            weights = total.weights.reshape(len(feature_of_term), -1).T[outputs]
            terms = np.subtract(rows[:pairs], rows[pairs:], dtype=np.float64)[:, None] * weights
            np.add.at(values.T, feature_of_term, terms.T)
        else:
            _kernel().add_shapley_values(
                np.ascontiguousarray(rows),
                (total.features, total.fills, total.code_counts, feature_of_term),
                total.trees,
                (total.nodes, total.turns_of_node, total.turns),
                (total.leaf_of_node, total.leaves, self._shares),
                outputs,
                values,
            )
        values *= self._scale
        return values


def _factor(step: Step) -> float:
    """What a step multiplies its input by, or NaN if it does anything else."""
    match step:
        case Apply("flatten"):
            return 1.0
        case Elementwise("divide" | "multiply" as function, operand) if operand.size == 1:
            return float(operand.item()) ** (1 if function == "multiply" else -1)
    return math.nan


def _origins(steps: Sequence[Step], origins: Array) -> Array:
    """For each column that comes out of these steps, the input that it was made from."""
    for step in steps:
        if isinstance(step, Branches):
            parts = [_origins(branch.steps, origins[branch.columns]) for branch in step.branches]
            origins = np.concatenate(parts)
        elif isinstance(step, Lookup):
            origins = origins[step.column_of_output()]
    return origins


def _shares(most: int) -> Array:
    """By how many features a leaf needs from the instance and from the baseline, the share of it
    that each of the first gains, and that each of the second loses."""
    shares = np.zeros((most + 1, most + 1, 2))
    for own in range(1, most + 1):
        others = np.arange(1, most + 1)
        shares[own, :, 0] = np.cumprod([1 / own, *(others / (others + own))])
    shares[..., 1] = shares[..., 0].T
    return shares
