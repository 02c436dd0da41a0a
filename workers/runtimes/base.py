"""The seam between a replica and a kind of model."""

from abc import ABC, abstractmethod
from typing import Any

from workers.signature import Signature
from workers.tensors import Tensors


class Runtime(ABC):
    """A loaded model. It is called by one thread at a time."""

    signature: Signature

    caller_errors: tuple[type[Exception], ...] = (Exception,)
    """What it raises for rows that it will not take. Anything else is its own fault."""

    @abstractmethod
    def run(self, method: str, inputs: Tensors) -> Tensors:
        """Answer every row, or raise as the library does. Must not change `inputs`."""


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
