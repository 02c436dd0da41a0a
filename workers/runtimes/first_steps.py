"""A pipeline that has no plan as a whole may have one for its first steps.

Most of the library's time is often theirs, in DataFrames and in checks. That plan is kept only if
it hands the rest of the pipeline the very same numbers.
"""

from contextlib import suppress
from copy import copy
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from workers.compiler import parity, storage
from workers.compiler.lowering import Flow, require_numbers
from workers.compiler.plan import Plan
from workers.compiler.transformers import compile_stages, stages_of
from workers.runtimes.base import LibraryRuntime, Runtime
from workers.runtimes.plan import PlanRuntime
from workers.runtimes.sklearn import EstimatorRuntime, to_outputs
from workers.tensors import Tensors

FOLDER = ".first-steps"
"""In the artifact."""


class FirstSteps(Struct):
    plan: Plan
    count: int
    is_sparse: bool


class PartlyCompiled(Runtime):
    def __init__(self, library: LibraryRuntime, first: FirstSteps) -> None:
        self.signature = library.signature
        self._first = PlanRuntime(first.plan, library.signature)
        *self._middle, self._last = stages_of(library.model)[first.count :]
        # Either makes a copy, since a step with `copy=False` writes into what it is given.
        self._matrix = import_module("scipy.sparse").csr_matrix if first.is_sparse else np.array

    def run(self, method: str, inputs: Tensors) -> Tensors:
        rows = self._matrix(self._first.run("transform", inputs)["output"])
        for stage in self._middle:
            rows = stage.transform(rows)
        return to_outputs(getattr(self._last, method)(rows))


def speed_up(library: LibraryRuntime, artifact: Path) -> Runtime:
    """A model's own environment has no Numba, and then the library does it all."""
    if not ((artifact / FOLDER).exists() and find_spec("numba")):
        return library
    return PartlyCompiled(library, storage.load(FirstSteps, artifact / FOLDER))


def compile_into(library: LibraryRuntime, examples: Tensors | None, artifact: Path) -> None:
    """As many steps as will pass, if any."""
    is_of_table = type(library) is EstimatorRuntime and library.signature.layout == "columns"
    stages = stages_of(library.model) if is_of_table and find_spec("numba") else []
    for count in range(len(stages) - 1, 0, -1):
        with suppress(Exception):  # The version already says why it has no plan.
            steps, flow = compile_stages(stages[:count], Flow(list(library.signature.inputs)))
            require_numbers(flow)
            first = FirstSteps(Plan(steps, {"transform": []}), count, flow.sparse)
            if _passes(first, library, _Stages(stages[:count], flow.sparse), examples):
                break
    else:
        return
    storage.save(first, artifact / FOLDER)


class _Stages:
    """The library's own first steps. They refuse to give what a plan's matrix cannot stand for."""

    def __init__(self, stages: list[Any], is_sparse: bool) -> None:
        self._stages = stages
        self._is_sparse = is_sparse

    def transform(self, rows: Any) -> Any:
        for stage in self._stages:
            rows = stage.transform(rows)
        if not (rows.format == "csr" if self._is_sparse else type(rows) is np.ndarray):
            raise TypeError("The next step takes more than a matrix")
        return rows


def _passes(
    first: FirstSteps, library: LibraryRuntime, stages: _Stages, examples: Tensors | None
) -> bool:
    own = copy(library)
    own.model, own.signature = stages, replace(library.signature, methods={"transform": ()})
    probes = parity.record(own, first.plan, examples)
    return not parity.find_difference(PlanRuntime(first.plan, own.signature), probes, exactly=True)
