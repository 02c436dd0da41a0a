"""What a spec comes to for one form of instance: its features and its baselines."""

from typing import Any

import numpy as np

from workers.dialects.values import to_json_values
from workers.errors import BadRequest, some_fields, summarise
from workers.explain import baselines
from workers.explain.additive import Additive
from workers.explain.baselines import Baselines
from workers.explain.features import Features
from workers.explain.forms import Form, PlanForm
from workers.explain.nests import fill
from workers.explain.spec import Metadata, MetadataOverride
from workers.tensors import Array, RowCountError, Tensors, check_rows

MAX_SHOWN_VALUES = 2000


class Setup:
    def __init__(self, form: Form, metadata: Metadata, examples: Tensors | None) -> None:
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

    def baselines(self, method: str, instance: Array, override: MetadataOverride | None) -> Array:
        """As cells. The instance gives the values that are held."""
        overrides = override and override.inputs
        try:
            cells = self._settle(method, instance) if self._cells is None else self._cells
        except BadRequest:
            if not (overrides and self._standing):
                raise
        return self._overridden(override) if override and overrides else cells

    def describe(self) -> dict[str, Any]:
        assert self._standing is not None
        source, values = self._standing
        if values.size > MAX_SHOWN_VALUES:
            return {"baselineSource": source}
        shown = [fill(self.features.inputs, row) for row in values]
        return {"baselineSource": source, "baselines": to_json_values(shown)}

    def additive(self, method: str) -> Additive | None:
        form = self.form
        if isinstance(form, PlanForm) and method not in self._additives:
            self._additives[method] = Additive.of(form.runtime.plan, method, form.width)
        return self._additives.get(method)

    def _settle(self, method: str, instance: Array) -> Array:
        given = {name: said.input_baselines for name, said in self._metadata.inputs.items()}
        held, refusals = self.features.held, []
        for typical in baselines.candidates(self.form, self._examples):
            candidate = baselines.overlay(self.form, self.features.inputs, given, typical)
            self._standing = self._standing or candidate
            cells = self.form.to_cells(candidate.values)
            try:
                for row in (
                    cells[:, None] if held is None else np.where(held, instance, cells)[:, None]
                ):
                    self.run(method, row, f"the baseline ({candidate.source})")
            except BadRequest as refusal:
                refusals.append(refusal)
            else:
                self._standing, self._cells = candidate, cells
                return cells
        raise BadRequest(f"{refusals[0]}: give inputBaselines that it takes, or examples")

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
