"""The parity gate: a plan is kept only if it answers, and refuses, as the library does.

The library's answers are recorded in the model's environment. The plan is then checked in a fork
of the warm parent, which is where it will serve.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from workers.columns import UNSEEN
from workers.compiler.encoding import Encoder, is_coded
from workers.compiler.lookup import Lookup
from workers.compiler.plan import Branches, Plan, undo
from workers.compiler.steps import Linear, Step
from workers.compiler.trees import Trees
from workers.runtimes.base import Runtime
from workers.signature import Field
from workers.tensors import NUMBERS, Array, Tensors, agree

PROBE_ROWS = 500
MAX_PROBED_COLUMNS = 32
FLOAT64_TOLERANCE = 1e-9
FLOAT32_TOLERANCE = 1e-5


class Probe(Struct):
    name: str
    method: str
    rows: Array
    answer: Array | None
    """None where the library refuses."""


class Probes(Struct):
    probes: list[Probe]


class _AsTable(Runtime):
    """A graph that takes one row of floats, as a model of columns with a method for each output."""

    def __init__(self, graph: Runtime) -> None:
        self._graph, own = graph, graph.signature
        (self._input,), outputs = own.inputs, own.methods[own.default_method]
        columns = (Field("", NUMBERS),) * (self._input.shape[0] or 0)
        methods = dict.fromkeys((output.name for output in outputs), ())
        self.signature = replace(own, layout="columns", inputs=columns, methods=methods)

    def run(self, method: str, inputs: Tensors) -> Tensors:
        rows = {self._input.name: inputs[NUMBERS].astype(self._input.dtype)}
        answer = self._graph.run(self._graph.signature.default_method, rows)[method]
        if type(answer.flat[0]) is dict:
            answer = np.array([[row[key] for key in sorted(row)] for row in answer], np.float32)
        return {"output": answer}


def record(library: Runtime, plan: Plan, examples: Tensors | None) -> Probes:
    if library.signature.layout == "tensors":
        library = _AsTable(library)
        examples = examples and {NUMBERS: next(iter(examples.values())).astype(NUMBERS)}
    signature, probes = library.signature, []
    encoder, methods = Encoder(signature.inputs), list(signature.methods)
    own = [("the examples", encoder.encode(examples))] if examples else []
    for name, rows in [*own, *_probe_rows(plan, signature.inputs)]:
        # One row is there to find refusals, which come before the methods part ways.
        for method in methods if len(rows) > 1 else methods[:1]:
            answer = _answer(library, method, encoder.decode(rows))
            if answer is not None and answer.dtype == object:
                answer = np.array(answer.tolist())
            probes.append(Probe(name, method, rows, answer))
    return Probes(probes)


def find_difference(compiled: Runtime, probes: Probes, exactly: bool = False) -> str | None:
    if compiled.signature.layout == "tensors":
        compiled = _AsTable(compiled)
    if all(probe.answer is None for probe in probes.probes if len(probe.rows) > 1):
        return "The library refused the probes."
    encoder = Encoder(compiled.signature.inputs)
    for probe in probes.probes:
        found = _answer(compiled, probe.method, encoder.decode(probe.rows))
        if not same_answers(found, probe.answer, exactly):
            return f"The plan's {probe.method} differed from the library's on {probe.name}."
    return None


def same_answers(found: Array | None, expected: Array | None, exactly: bool = False) -> bool:
    """Equal labels, and numbers that agree to within rounding at the scale of the outputs."""
    if found is None or expected is None:
        return found is expected
    if exactly:
        return found.dtype == expected.dtype and agree(found, expected, 0)
    tolerance = FLOAT64_TOLERANCE if expected.dtype == np.float64 else FLOAT32_TOLERANCE
    same_kind = (found.dtype.kind == "f") == (expected.dtype.kind == "f")
    return same_kind and agree(found, expected, tolerance)


def _answer(runtime: Runtime, method: str, inputs: Tensors) -> Array | None:
    try:
        return runtime.run(method, inputs)["output"]
    except Exception:
        return None


def _probe_rows(plan: Plan, fields: Sequence[Field]) -> Iterator[tuple[str, Array]]:
    random = np.random.default_rng(0)
    core = next(
        (at for at, step in enumerate(plan.steps) if isinstance(step, Linear | Trees)),
        len(plan.steps),
    )
    before, coded = plan.steps[:core], [at for at, field in enumerate(fields) if is_coded(field)]

    def as_inputs(rows: Array) -> Array:
        rows = undo(before, rows)
        rows[:, coded] = random.integers(2**20, size=(PROBE_ROWS, len(coded)))  # Any will decode.
        return rows

    inner = random.normal(size=(PROBE_ROWS, _width_after(before, len(fields))))
    yield "typical rows", (rows := as_inputs(inner.copy()))
    if core < len(plan.steps) and isinstance(trees := plan.steps[core], Trees):
        for column, thresholds in trees.thresholds().items():
            picked = random.choice(thresholds, PROBE_ROWS)
            side = random.choice([-np.inf, np.nan, np.inf], PROBE_ROWS).astype(picked.dtype)
            inner[:, column] = np.where(np.isnan(side), picked, np.nextafter(picked, side))
        yield "rows on and beside split thresholds", (rows := as_inputs(inner))

    odd = {"missing values": np.nan, "zeros": 0.0, "unseen categories": UNSEEN}
    for name, value in odd.items():
        yield name, np.where(random.random(rows.shape) < 0.2, value, rows)
    # In a pipeline each column may have its own rules, and one refusal would hide all the rest.
    mixed = any(isinstance(step, Branches | Lookup) for step in before) or coded
    columns = random.permutation(len(fields))[: MAX_PROBED_COLUMNS if mixed else 2]
    for place, column in enumerate(columns):
        for value in (np.nan, UNSEEN, np.inf, -np.inf, 1e39, -1e39)[: 6 if place < 2 else 2]:
            row = rows[:1].copy()
            row[0, column] = value
            yield f"a row that holds {value}", row


def _width_after(steps: Sequence[Step], width: int) -> int:
    for step in steps:
        if isinstance(step, Branches):
            width = sum(branch.outputs for branch in step.branches)
        elif isinstance(step, Lookup):
            width = step.width
    return width
