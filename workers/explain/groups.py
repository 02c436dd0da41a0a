"""A group: the instances of a request that share a form, from their cells to their explanations."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from workers.explain import attributing
from workers.explain.attributing import Attributions, Task
from workers.explain.outputs import Scores
from workers.explain.setups import Setup
from workers.explain.spec import Override, SampledShapley, Spec
from workers.explain.turns import Pace, Turns
from workers.tensors import Array, Tensors, agree, join_rows

MAX_TURN_ROWS = 4096
BATCH_TOLERANCE = 1e-4

_MIX = "a row that mixes an instance with the baseline"


class Group:
    task: Task

    def __init__(
        self, setup: Setup, method: str, inputs: Tensors, spec: Spec, override: Override | None
    ) -> None:
        self._setup = setup
        self._method = method
        self._spec = spec
        self._override = override
        self._parameters = override.apply(spec.parameters) if override else spec.parameters
        self._paths = (self._parameters.sampled_shapley_attribution or SampledShapley()).path_count
        self._instances = setup.form.to_cells(setup.form.to_values(inputs))
        self._signature = setup.form.runtime.signature

    def prepare(self, pace: Pace | None) -> Turns[None]:
        """Ask the model about the instances, which settles what there is to explain."""
        setup, instances = self._setup, self._instances
        metadata = self._override.metadata if self._override else None
        baselines = setup.baselines(self._method, instances[:1], metadata)
        run = partial(setup.run, self._method, what="the instances")
        first = run(instances[:1])
        self._scores = Scores(self._signature, self._method, self._spec.metadata.outputs, first)
        self._turn_rows = 1
        if pace and (self._signature.independent_rows or self._takes_batches(baselines, first)):
            most = min(self._signature.max_rows or MAX_TURN_ROWS, MAX_TURN_ROWS)
            self._turn_rows = yield from pace.rows(run, instances[:1], most)
        parts = [first]
        for start in range(1, len(instances), self._turn_rows):
            yield
            parts.append(run(instances[start : start + self._turn_rows]))
        self._outputs = join_rows(parts)
        scores = self._scores.read(self._outputs)
        outputs = self._scores.choose(self._parameters, scores)
        chosen = scores[np.arange(len(scores))[:, None], outputs]
        self.task = Task(instances, baselines, setup.features, outputs, chosen)

    def _takes_batches(self, baselines: Array, first: Tensors) -> bool:
        """Whether custom code, which may look at its whole batch, answers these rows as apart."""
        held = self._setup.features.held
        other = (
            baselines[:1] if held is None else np.where(held, self._instances[:1], baselines[:1])
        )
        apart = np.concatenate((self._scores.read(first), self._score("the baseline", other)))
        try:
            together = self._score(_MIX, np.concatenate((self._instances[:1], other, other)))
        except Exception:
            return False
        return agree(together, apart[[0, 1, 1]], BATCH_TOLERANCE)

    def describe(self) -> dict[str, Any]:
        return {"outputName": self._scores.name} | self._setup.describe()

    def count_rows_to_ask(self) -> Turns[int]:
        if self._setup.additive(self._method):
            return 0
        return (yield from attributing.count_rows_to_ask(self.task, self._paths))

    def attribute(self) -> Turns[Attributions]:
        task, turn_rows = self.task, self._turn_rows
        score = partial(self._score, "a baseline")
        ends = yield from attributing.score_baselines(task, score, turn_rows)
        if additive := self._setup.additive(self._method):
            return (yield from attributing.by_sums(task, additive, ends, turn_rows))
        score = partial(self._score, _MIX)
        return (yield from attributing.by_mixes(task, score, self._paths, ends, turn_rows))

    def explanations(self, found: Attributions) -> Iterator[dict[str, Any]]:
        numbers = (self.task.outputs, found.of_baselines, found.of_instances, found.errors)
        for row, columns in enumerate(zip(*(each.tolist() for each in numbers), strict=True)):
            yield {
                "attributions": [
                    {
                        **self._scores.describe(self._outputs, row, place),
                        "baselineOutputValue": of_baseline,
                        "instanceOutputValue": of_instance,
                        "approximationError": error,
                        "featureAttributions": self.task.features.name(values),
                    }
                    for values, place, of_baseline, of_instance, error in zip(
                        found.values[row], *columns, strict=True
                    )
                ]
            }

    def _score(self, what: str, cells: Array) -> Array:
        return self._scores.read(self._setup.run(self._method, cells, what))
