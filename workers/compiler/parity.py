"""The parity gate: a plan is kept only if it answers, and refuses, as the library does.

The library's answers are recorded in the model's environment. The plan is then checked in a fork
of the warm parent, which is where it will serve.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from msgspec import Struct

from workers.compiler.plan import Plan
from workers.compiler.trees import Trees
from workers.tensors import Array

PROBE_ROWS = 500
FLOAT64_TOLERANCE = 1e-9
FLOAT32_TOLERANCE = 1e-5

Predict = Callable[[str, Array], Array]


class Probe(Struct):
    name: str
    method: str
    rows: Array
    answer: Array | None
    """None where the library refuses."""


class Probes(Struct):
    probes: list[Probe]


def record(library: Predict, methods: Sequence[str], plan: Plan, width: int) -> Probes:
    probes = []
    for name, rows in _probe_rows(plan, width):
        # One row is there to find refusals, which come before the methods part ways.
        for method in methods if len(rows) > 1 else methods[:1]:
            answer = _answer(library, method, rows)
            if answer is not None and answer.dtype == object:
                answer = np.array(answer.tolist())
            probes.append(Probe(name, method, rows, answer))
    return Probes(probes)


def find_difference(plan: Plan, probes: Probes) -> str | None:
    if all(probe.answer is None for probe in probes.probes):
        return "The library refused every probe."
    for probe in probes.probes:
        if probe.method not in plan.methods:
            return f"There is no plan for {probe.method}."
        if not same_answers(_answer(plan.run, probe.method, probe.rows), probe.answer):
            return f"The plan's {probe.method} differed from the library's on {probe.name}."
    return None


def same_answers(found: Array | None, expected: Array | None) -> bool:
    """Equal labels, and numbers that agree to within rounding at the scale of the outputs."""
    if found is None or expected is None:
        return found is expected
    if found.shape != expected.shape or (found.dtype.kind == "f") != (expected.dtype.kind == "f"):
        return False
    if expected.dtype.kind != "f":
        return bool(np.array_equal(found, expected))
    tolerance = FLOAT64_TOLERANCE if expected.dtype == np.float64 else FLOAT32_TOLERANCE
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return bool(np.allclose(found, expected, rtol=0, atol=tolerance * scale, equal_nan=True))


def _answer(predict: Predict, method: str, rows: Array) -> Array | None:
    try:
        return predict(method, rows)
    except ValueError:
        return None


def _probe_rows(plan: Plan, width: int) -> Iterator[tuple[str, Array]]:
    random = np.random.default_rng(0)
    typical = random.normal(size=(PROBE_ROWS, width))
    on_thresholds = typical.copy()
    last = next((i for i, step in enumerate(plan.steps) if isinstance(step, Trees)), None)
    if last is not None and isinstance(trees := plan.steps[last], Trees):
        for column, thresholds in trees.thresholds().items():
            picked = random.choice(thresholds, PROBE_ROWS)
            side = random.choice([-np.inf, np.nan, np.inf], PROBE_ROWS).astype(picked.dtype)
            on_thresholds[:, column] = np.where(np.isnan(side), picked, np.nextafter(picked, side))
    for step in reversed(plan.steps[:last]):
        typical, on_thresholds = step.undo(typical), step.undo(on_thresholds)

    yield "typical rows", typical
    if last is not None:
        yield "rows on and beside split thresholds", on_thresholds
    for name, value in {"missing values": np.nan, "zeros": 0.0}.items():
        yield name, np.where(random.random(typical.shape) < 0.2, value, on_thresholds)
    for value in (np.nan, np.inf, -np.inf, 1e39, -1e39):
        for column in {0, width - 1}:
            row = on_thresholds[:1].copy()
            row[0, column] = value
            yield f"a row that holds {value}", row
