"""A group: the instances of a request that share a form, from their cells to their explanations."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from workers.errors import BadRequest
from workers.explain import attributing, gradients
from workers.explain.attributing import Attributions, Task
from workers.explain.outputs import Scores
from workers.explain.setups import Setup
from workers.explain.shapley import count_mixes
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
        self._parameters = asked = override.apply(spec.parameters) if override else spec.parameters
        self._paths = (asked.sampled_shapley_attribution or SampledShapley()).path_count
        self._integrating = asked.integrated_gradients_attribution or asked.xrai_attribution
        self._instances = setup.form.to_cells(setup.form.to_values(inputs))
        self._signature = setup.form.runtime.signature
        self._run = partial(setup.run, method, what="the instances")
        self._turn_rows = 1

    def prepare(self, pace: Pace | None) -> Turns[None]:
        """Ask the model about the instances, which settles what there is to explain."""
        setup, instances = self._setup, self._instances
        parts = [self._run(instances[:1])]
        self._scores = self._find_scores(parts[0])
        metadata = self._override.metadata if self._override else None
        baselines = setup.baselines(self._score, instances[:1], metadata)
        if pace and (
            self._signature.independent_rows or (yield from self._takes_batches(baselines))
        ):
            most = min(self._signature.max_rows or MAX_TURN_ROWS, MAX_TURN_ROWS)
            self._turn_rows = yield from pace.rows(self._run, instances[:1], most)
        for start in range(1, len(instances), self._turn_rows):
            yield
            parts.append(self._run(instances[start : start + self._turn_rows]))
        self._outputs = join_rows(parts)
        if len(parts) > 1:
            self._scores = self._find_scores(self._outputs)
        self._scores.check_choice()
        scores = self._scores.read(self._outputs)
        outputs = self._scores.choose(self._parameters, scores)
        chosen = scores[np.arange(len(scores))[:, None], outputs]
        self.task = Task(instances, baselines, setup.features, outputs, chosen)

    def _find_scores(self, outputs: Tensors) -> Scores:
        return Scores(self._signature, self._method, self._spec.metadata.outputs, outputs)

    def _takes_batches(self, baselines: Array) -> Turns[bool]:
        """Whether custom code, which may look at its whole batch, answers a few rows as apart."""
        instances = self._instances
        some = instances[np.unique([0, len(instances) // 2, len(instances) - 1])]
        baseline = self._setup.features.holding(some[:1], baselines[:1])
        halfway = np.where(self._setup.features.of_cell % 2, some[-1:], baseline)
        rows, apart = np.concatenate((some, baseline, halfway)), []
        try:
            for row in rows:
                apart.append(self._setup.run(self._method, row[None], _MIX))
                yield
            scores = self._find_scores(joined := join_rows(apart))
            together = scores.read(self._setup.run(self._method, rows, _MIX))
            return agree(together, scores.read(joined), BATCH_TOLERANCE)
        except (BadRequest, ValueError):
            return False

    def rehearse(self) -> Turns[dict[str, Any]]:
        """Go as far as any fault of the spec could show. Returns what it settled on."""
        yield from self.prepare(None)
        yield from attributing.score_baselines(self.task, partial(self._score, "a baseline"), 1)
        if self._integrating:
            slopes = self._setup.slopes(self._method, self._scores.tensor)
            slopes.at(self._instances, self._scores.shape, 0)
            if self._parameters.xrai_attribution:
                slopes.image_shape()
            if noise := self._integrating.smooth_grad_config:
                slopes.sigmas(noise)
        return {"outputName": self._scores.name} | self._setup.describe()

    def count_rows_to_ask(self) -> Turns[int]:
        if self._integrating:
            return gradients.count_rows_to_ask(self.task, self._integrating)
        if self._setup.additive(self._method):
            return 0
        return (yield from attributing.count_rows_to_ask(self.task, self._paths))

    def count_scores_held(self) -> int:
        """For one instance and baseline, until their last mix has been answered."""
        if self._integrating or self._setup.additive(self._method):
            return 0
        return count_mixes(self.task.features.count, self._paths) * len(self.task.outputs[0])

    def attribute(self) -> Turns[Attributions]:
        task, turn_rows, setup = self.task, self._turn_rows, self._setup
        ends = yield from attributing.score_baselines(
            task, partial(self._score, "a baseline"), turn_rows
        )
        if self._integrating:
            slopes, by_regions = (
                setup.slopes(self._method, self._scores.tensor),
                bool(self._parameters.xrai_attribution),
            )
            work = gradients.by_gradients(
                task, slopes, self._integrating, self._scores.shape, by_regions, ends, turn_rows
            )
        elif additive := setup.additive(self._method):
            work = attributing.by_sums(task, additive, ends, turn_rows)
        else:
            work = attributing.by_mixes(
                task, partial(self._score, _MIX), self._paths, ends, turn_rows
            )
        found = yield from work
        if not np.isfinite(found.values).all():
            raise BadRequest(
                f"The model's {self._scores.name!r} is not a finite number everywhere between the "
                "instances and the baseline: explain another output, or give another baseline"
            )
        return found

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
