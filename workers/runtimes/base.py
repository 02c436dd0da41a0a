"""The seam between a replica and a kind of model."""

from abc import ABC, abstractmethod
from typing import Any

from workers.signature import Signature
from workers.tensors import Tensors


class Unservable(Exception):
    """A model that cannot be served. The message is one sentence for its owner."""


class Runtime(ABC):
    """A loaded model. It is called by one thread at a time."""

    signature: Signature

    @abstractmethod
    def run(self, method: str, inputs: Tensors) -> Tensors:
        """Answer every row, or raise as the library does. Must not change `inputs`."""


class LibraryRuntime(Runtime):
    """A model run by the library that made it.

    It starts with the signature that the model declares: outputs may be empty, and
    `independent_rows` means only that nothing is known against it. An import completes both.
    """

    name: str
    model: Any
    libraries: dict[str, str]
    """The version of each library that the answers depend on."""


def summarise(error: BaseException) -> str:
    """An exception as one line, without the advice and C++ stacks that libraries append."""
    first_line = next(iter(str(error).strip().splitlines()), "")
    return f"{type(error).__name__}: {first_line[:400]}".rstrip(": ")
