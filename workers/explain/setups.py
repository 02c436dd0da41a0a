"""What a spec comes to for one form of instance: its features and its baselines."""

from collections.abc import Callable
from typing import Any

import numpy as np

from workers.dialects.values import to_json_values
from workers.errors import BadRequest, some_fields, summarise
from workers.explain import baselines
from workers.explain.additive import Additive
from workers.explain.baselines import Baselines
from workers.explain.features import Features
from workers.explain.forms import Form, JsonForm, PlanForm
from workers.explain.gradients import Slopes
from workers.explain.nests import fill
from workers.explain.spec import Metadata, MetadataOverride
from workers.runtimes.base import Gradients
from workers.tensors import Array, RowCountError, Tensors, check_rows

MAX_SHOWN_VALUES = 2000

Score = Callable[[str, Array], Array]
"""From what some rows are, for a refusal to name, and their cells, to their scores."""


class Setup:
    def __init__(
        self,
        form: Form,
        metadata: Metadata,
        examples: Tensors | None,
        gradients: dict[str, Gradients],
    ) -> None:
        self._gradients = gradients
        self.form = form
        self.features = Features(form, metadata.inputs)
        if not self.features.count:
            raise BadRequest("The instances hold no values to attribute")
        self._metadata = metadata
        self._examples = examples
        self._standing: Baselines | None = None
        self._cells: Array | None = None
        """Those of the standing baselines, once the model has answered them."""
        self._additives: dict[str, Additive | None] = {}

    def run(self, method: str, cells: Array, what: str) -> Tensors:
        try:
            check_rows(outputs := self.form.run(method, cells), len(cells))
        except MemoryError:
            raise
        except RowCountError as error:
            raise BadRequest(f"The model does not give one answer for each row: {error}") from None
        except Exception as error:
            raise BadRequest(f"The model refused {what} ({summarise(error)})") from error
        return outputs

    def baselines(self, score: Score, instance: Array, override: MetadataOverride | None) -> Array:
        """As cells. The instance gives the values that are held."""
        refusal = self._settle(score, instance) if self._cells is None else None
        if override and override.inputs:
            return self._overridden(override)
        if self._cells is None:
            raise BadRequest(f"{refusal}: give inputBaselines that it takes, or examples")
        return self._cells

    def slopes(self, method: str, output: str) -> Slopes:
        return Slopes(self.form, self.features, self._gradients, method, output)

    def describe(self) -> dict[str, Any]:
        assert self._standing is not None
        source, values = self._standing
        made_up = isinstance(self.form, JsonForm) and self._examples is None
        if made_up or values.size > MAX_SHOWN_VALUES:
            return {"baselineSource": source}
        shown = [fill(self.features.inputs, row) for row in values]
        return {"baselineSource": source, "baselines": to_json_values(shown)}

    def additive(self, method: str) -> Additive | None:
        form = self.form
        if isinstance(form, PlanForm) and method not in self._additives:
            self._additives[method] = Additive.of(form.runtime.plan, method, form.width)
        return self._additives.get(method)

    def _settle(self, score: Score, instance: Array) -> BadRequest | None:
        """Keep the first candidate that the model answers. If none, say why not the first."""
        given = {name: said.input_baselines for name, said in self._metadata.inputs.items()}
        refusals = []
        for typical in baselines.candidates(self.form, self._examples):
            candidate = baselines.overlay(self.form, self.features.inputs, given, typical)
            self._standing = self._standing or candidate
            cells, what = self.form.to_cells(candidate.values), f"the baseline ({candidate.source})"
            try:
                if np.isnan(score(what, self.features.holding(instance, cells[:1]))).any():
                    raise BadRequest(f"The model has no number for {what}")
            except BadRequest as refusal:
                refusals.append(refusal)
            else:
                self._standing, self._cells = candidate, cells
                return None
        return refusals[0]

    def _overridden(self, override: MetadataOverride) -> Array:
        assert self._standing is not None
        given = {name: said.input_baselines for name, said in override.inputs.items()}
        inputs, whole = self.features.inputs, self.form.whole
        if unknown := [name for name in given if name not in inputs]:
            # With no spec to name it, any one name may stand for the whole instance.
            nested = all(isinstance(one, dict | list) for one in given[unknown[0]])
            if self._metadata.inputs or len(given) > 1 or whole is None or not nested:
                raise BadRequest(
                    f"explanationSpecOverride: there is no {some_fields(unknown)}, "
                    f"only {some_fields(list(inputs))}"
                )
            inputs = {unknown[0]: whole}
        overlaid = baselines.overlay(self.form, inputs, given, self._standing)
        return self.form.to_cells(overlaid.values)
