"""From a loaded model to its plan."""

from importlib import import_module
from pathlib import Path
from typing import Any

from workers.compiler.lowering import Flow
from workers.compiler.onnx import compile_graph
from workers.compiler.plan import Plan
from workers.compiler.steps import NoPlan
from workers.compiler.transformers import compile_stages, stages_of
from workers.signature import Signature

_LIBRARIES = ("lightgbm", "sklearn", "xgboost")
"""Each has a module here, with COMPILERS: a function for each class that has a plan."""


def compile_model(model: Any, signature: Signature) -> Plan:
    """A plan that is meant to equal the model. Only the parity gate can say that it does."""
    if signature.interface == "onnxruntime.InferenceSession":
        return compile_graph(Path(model._model_path), signature)
    if signature.layout != "columns":
        raise NoPlan("Only a model of a table can have a plan.")
    flow = Flow(list(signature.inputs), rounds=signature.rounds, missing=signature.missing)
    stages = stages_of(model)
    if "predict" not in signature.methods:
        return Plan(compile_stages(stages, flow)[0], {"transform": []})

    *transformers, last = stages
    library, name = type(last).__module__.partition(".")[0], type(last).__name__
    compilers = (
        import_module(f"workers.compiler.{library}").COMPILERS if library in _LIBRARIES else {}
    )
    if name not in compilers:
        raise NoPlan(f"There is no plan for {library}.{name}.")
    steps, flow = compile_stages(transformers, flow)
    plan = compilers[name](last, flow)
    return Plan(steps + plan.steps, plan.methods)
