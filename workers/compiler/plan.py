"""A plan: a model as a list of steps over flat arrays."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from msgspec import Struct

from workers.compiler import steps, storage
from workers.compiler.lookup import Lookup
from workers.compiler.steps import Step
from workers.compiler.trees import Trees
from workers.tensors import Array


class Branch(Struct):
    columns: Array
    steps: "list[AnyStep]"
    outputs: int


class Branches(Step):
    """Runs steps on some columns and others on others, and puts the results side by side."""

    width: int
    branches: list[Branch]

    def run(self, rows: Array) -> Array:
        parts = [run_steps(each.steps, rows.take(each.columns, axis=1)) for each in self.branches]
        return np.concatenate(parts, axis=1)

    def undo(self, rows: Array) -> Array:
        inputs, end = np.zeros((len(rows), self.width)), 0
        for branch in self.branches:
            part = rows[:, end : (end := end + branch.outputs)]
            unset = ~inputs[:, branch.columns].any(axis=0)  # The first to use a column decides.
            inputs[:, branch.columns[unset]] = undo(branch.steps, part)[:, unset]
        return inputs


if TYPE_CHECKING:
    AnyStep = Step
else:  # msgspec needs the kinds spelled out, to tell them apart by tag.
    AnyStep = (
        (steps.Admit | steps.Apply | steps.Elementwise | steps.Label | steps.Linear)
        | (steps.ByClass | steps.RefuseUnseen | steps.Replace)
        | (Branches | Lookup | Trees)
    )


def run_steps(some_steps: Sequence[Step], rows: Array) -> Array:
    for step in some_steps:
        rows = step.run(rows)
    return rows


def undo(some_steps: Sequence[Step], rows: Array) -> Array:
    for step in reversed(some_steps):
        rows = step.undo(rows)
    return rows


class Plan(Struct):
    steps: list[AnyStep]
    """What every method starts with."""
    methods: dict[str, list[AnyStep]]
    """How each method goes on from there."""
    format: Literal[1] = 1

    def run(self, method: str, rows: Array) -> Array:
        return run_steps(self.methods[method], run_steps(self.steps, rows))

    def save(self, folder: Path) -> None:
        storage.save(self, folder)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return storage.load(cls, folder)
