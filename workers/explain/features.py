"""Which cells make up each feature, and what the features are called."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from workers.errors import BadRequest, some_fields
from workers.explain.forms import ColumnsForm, Form
from workers.explain.nests import Nest, fill, numbers_in
from workers.explain.spec import Input
from workers.tensors import Array

HELD = -1
"""A cell that the spec leaves out belongs to no feature, and keeps the instance's value."""


class Features:
    def __init__(self, form: Form, described: Mapping[str, Input]) -> None:
        self.inputs = find_inputs(form, described) if described else form.inputs
        """The cells behind each name that a spec or an override may use."""
        self.of_cell = np.full(form.width, HELD)
        self.count = 0
        self._nests: dict[str, Nest] = {}
        self._shared: dict[str, int] = {}
        for name, nest in self.inputs.items():
            self._add(name, nest, described.get(name) or Input())
        self.held = self.of_cell == HELD if HELD in self.of_cell else None
        self._flat = all(type(nest) is int for nest in self._nests.values())

    def holding(self, instances: Array, baselines: Array) -> Array:
        """The baselines, with the instances' values in the cells that are held."""
        return baselines if self.held is None else np.where(self.held, instances, baselines)

    def name(self, values: Array) -> dict[str, Any]:
        """One value for each feature, as `featureAttributions`."""
        if self._flat:
            return dict(zip(self._nests, values.tolist(), strict=True))
        return {name: fill(nest, values) for name, nest in self._nests.items()}

    def _add(self, name: str, nest: Nest, said: Input) -> None:
        cells, mapping = numbers_in(nest), said.index_feature_mapping
        if (self.of_cell[cells] != HELD).any():
            raise BadRequest(f"metadata.inputs describes the values of {name!r} twice")
        if mapping and len(mapping) != len(cells):
            raise BadRequest(
                f"The indexFeatureMapping of {name!r} has {len(mapping)} names, "
                f"for {len(cells)} values"
            )
        if said.group_name:
            self.of_cell[cells] = self._feature_called(said.group_name)
        elif mapping:
            self.of_cell[cells] = [self._feature_called(each) for each in mapping]
        else:
            self.of_cell[cells] = np.arange(self.count, self.count + len(cells))
            self.count += len(cells)
            plain = isinstance(nest, int | np.integer)
            self._keep(name, self.count - 1 if plain else fill(nest, self.of_cell))

    def _feature_called(self, name: str) -> int:
        if name not in self._shared:
            self._shared[name] = self.count
            self._keep(name, self.count)
            self.count += 1
        return self._shared[name]

    def _keep(self, name: str, nest: Nest) -> None:
        if name in self._nests:
            raise BadRequest(f"metadata.inputs has two features named {name!r}")
        self._nests[name] = nest


def find_inputs(form: Form, described: Mapping[str, Input]) -> dict[str, Nest]:
    """In the instance's order, since that of a map means nothing to Google's clients."""
    wanted = {key: said.input_tensor_name or key for key, said in described.items()}
    if not (unknown := [name for name in wanted.values() if name not in form.inputs]):
        places = {name: place for place, name in enumerate(form.inputs)}
        return {k: form.inputs[wanted[k]] for k in sorted(wanted, key=lambda k: places[wanted[k]])}
    if len(described) == 1 and form.whole is not None:
        ((key, said),) = described.items()
        if _means_the_instance(form, said):
            return {key: form.whole}
    raise BadRequest(
        f"metadata.inputs: the instances have no {some_fields(unknown)}, "
        f"only {some_fields(list(form.inputs))}"
    )


def _means_the_instance(form: Form, said: Input) -> bool:
    """Where columns have names, a strange one with a plain baseline is more likely misspelt."""
    if not (isinstance(form, ColumnsForm) and form.runtime.signature.named):
        return True
    mapping, columns = said.index_feature_mapping, list(form.inputs)
    if mapping != columns and sorted(mapping) == sorted(columns):
        raise BadRequest("The indexFeatureMapping has the model's columns in another order")
    return bool(mapping) or all(isinstance(one, dict | list) for one in said.input_baselines)
