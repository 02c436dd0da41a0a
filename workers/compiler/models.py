"""From a loaded model to its plan."""

from importlib import import_module
from typing import Any

from workers.compiler.plan import Plan
from workers.compiler.steps import NoPlan, Step

_MODULES = {"sklearn": "workers.compiler.sklearn", "xgboost": "workers.compiler.xgboost"}
"""For each library, a module with COMPILERS: a function for each class that has a plan."""


def compile_model(model: Any) -> Plan:
    """A plan that is meant to equal the model. Only the parity gate can say that it does."""
    library, name = type(model).__module__.partition(".")[0], type(model).__name__
    if library == "sklearn" and name == "Pipeline":
        return _pipeline(model)
    if library == "sklearn" and name.endswith("SearchCV"):
        return compile_model(model.best_estimator_)
    compilers = import_module(_MODULES[library]).COMPILERS if library in _MODULES else {}
    if name not in compilers:
        raise NoPlan(f"There is no plan for {library}.{name}.")
    plan: Plan = compilers[name](model)
    return plan


def _pipeline(pipeline: Any) -> Plan:
    stages = [stage for _, stage in pipeline.steps if stage not in (None, "passthrough")]
    *transformers, last = map(compile_model, stages)
    steps: list[Step] = []
    for transformer in transformers:
        steps += transformer.steps + transformer.methods["transform"]
    return Plan(steps + last.steps, last.methods)
