"""A plan: a model as a list of steps over flat arrays."""

from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

from msgspec import Struct

from workers.compiler import storage
from workers.compiler.steps import Admit, Apply, Elementwise, Label, Linear, MarkMissing, Step
from workers.compiler.trees import Trees
from workers.tensors import Array

if TYPE_CHECKING:
    AnyStep = Step
else:  # msgspec needs the kinds spelled out, to tell them apart by tag.
    AnyStep = Admit | Apply | Elementwise | Label | Linear | MarkMissing | Trees


class Plan(Struct):
    steps: list[AnyStep]
    """What every method starts with."""
    methods: dict[str, list[AnyStep]]
    """How each method goes on from there."""
    format: Literal[1] = 1

    def run(self, method: str, rows: Array) -> Array:
        for step in self.steps:
            rows = step.run(rows)
        for step in self.methods[method]:
            rows = step.run(rows)
        return rows

    def save(self, folder: Path) -> None:
        storage.save(self, folder)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return storage.load(cls, folder)
