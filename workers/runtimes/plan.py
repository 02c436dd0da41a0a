"""A compiled model. It needs no ML library and runs none of the user's code."""

from workers.compiler.encoding import Encoder
from workers.compiler.plan import Plan, run_steps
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


class GraphPlanRuntime(Runtime):
    """An ONNX graph's. Each of its plan's methods is one of its outputs."""

    def __init__(self, plan: Plan, signature: Signature) -> None:
        self.signature = signature
        self._plan = plan

    def run(self, method: str, inputs: Tensors) -> Tensors:
        (rows,) = inputs.values()
        shared = run_steps(self._plan.steps, rows)
        return {name: run_steps(steps, shared) for name, steps in self._plan.methods.items()}


def runtime_of(plan: Plan, signature: Signature) -> Runtime:
    kind = PlanRuntime if signature.layout == "columns" else GraphPlanRuntime
    return kind(plan, signature)
