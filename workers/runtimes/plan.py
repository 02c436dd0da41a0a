"""A compiled model. It needs no ML library and runs none of the user's code."""

from workers.compiler.encoding import Encoder
from workers.compiler.plan import Plan
from workers.runtimes.base import Runtime
from workers.signature import Signature
from workers.tensors import Tensors


class PlanRuntime(Runtime):
    def __init__(self, plan: Plan, signature: Signature) -> None:
        self.signature = signature
        self.plan = plan
        self.encode = Encoder(signature.inputs).encode

    def run(self, method: str, inputs: Tensors) -> Tensors:
        return {"output": self.plan.run(method, self.encode(inputs))}
