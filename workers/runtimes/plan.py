"""A compiled model. It needs no ML library and runs none of the user's code."""

from pathlib import Path

from workers.compiler.plan import Plan
from workers.runtimes.base import Runtime
from workers.signature import Signature
from workers.tensors import NUMBERS, Tensors


class PlanRuntime(Runtime):
    def __init__(self, folder: Path, signature: Signature) -> None:
        self.signature = signature
        self._plan = Plan.load(folder)

    def run(self, method: str, inputs: Tensors) -> Tensors:
        return {"output": self._plan.run(method, inputs[NUMBERS])}
