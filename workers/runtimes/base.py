"""The seam between a replica and a kind of model."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from workers.signature import Signature
from workers.tensors import Array, Tensors, check_rows, count_rows, join_rows, take_rows

Gradients = Callable[[Tensors, Array], Tensors]
"""From inputs, and a weight for each element of the output, to the weighted sum's gradients."""


class Runtime(ABC):
    """A loaded model. It is called by one thread at a time."""

    signature: Signature

    caller_errors: tuple[type[Exception], ...] = (Exception,)
    """What it raises for rows that it will not take. Anything else is its own fault."""

    has_gradients = False

    @abstractmethod
    def run(self, method: str, inputs: Tensors) -> Tensors:
        """Answer every row, or raise as the library does. Must not change `inputs`."""

    def consume(self, method: str, inputs: Tensors) -> Tensors:
        """As `run`, for inputs that it may change."""
        return self.run(method, inputs)

    def weigh(self, inputs: Tensors) -> list[float]:
        """For a text model, whose rows differ widely in cost: each one's share of a call."""
        raise NotImplementedError

    def differentiate(self, method: str, output: str, names: Sequence[str]) -> Gradients:
        """How to get the gradients of an output by these inputs."""
        raise NotImplementedError

    def warm_up_records(self) -> list[bytes]:
        """The requests that were saved with the model, as TF Serving's `PredictionLog`."""
        return []


class LibraryRuntime(Runtime):
    """A model run by the library that made it.

    It starts with the signature that the model itself shows: outputs are empty, inputs are empty
    if their number is unknown, and `independent_rows` means only that nothing is known against it.
    """

    name: str
    model: Any

    def adopt(self, signature: Signature) -> None:
        """Run by this signature from now on, or raise Unservable."""
        self.signature = signature

    def compile(self, artifact: Path) -> str | None:
        """For a runtime that compiles itself into its artifact: why it could not, or ""."""
        return None


def in_fixed_batches(
    run: Callable[[Tensors], Tensors], inputs: Tensors, signature: Signature
) -> Tensors:
    """For a graph that takes only one number of rows. The last batch is filled with copies."""
    rows, size = count_rows(inputs), signature.batch_size or 1
    if spare := -rows % size:
        if not signature.independent_rows:
            raise ValueError(f"The graph takes exactly {size} rows at a time")
        inputs = join_rows([inputs] + [take_rows(inputs, rows - 1, rows)] * spare)
    answers = [run(take_rows(inputs, at, at + size)) for at in range(0, rows, size)]
    for answer in answers:
        check_rows(answer, size)
    return take_rows(join_rows(answers), 0, rows)
