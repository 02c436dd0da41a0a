"""Integrated gradients: each value's change from the baseline, times the output's mean slope."""

from functools import cache

import numpy as np

from workers.errors import BadRequest, some_fields, summarise
from workers.explain import regions
from workers.explain.attributing import Attributions, Task
from workers.explain.features import Features
from workers.explain.forms import Form
from workers.explain.nests import numbers_in
from workers.explain.spec import IntegratedGradients, SmoothGrad
from workers.explain.turns import Turns
from workers.runtimes.base import Gradients
from workers.tensors import Array

GRADIENT_COST = 4
"""A row's gradient costs about as much as predicting this many rows."""


def count_rows_to_ask(task: Task, settings: IntegratedGradients) -> int:
    samples = settings.smooth_grad_config.noisy_sample_count if settings.smooth_grad_config else 1
    return task.outputs.size * len(task.baselines) * settings.step_count * samples


class Slopes:
    """The gradients of one output, by the cells that belong to features."""

    def __init__(
        self, form: Form, features: Features, found: dict[str, Gradients], method: str, output: str
    ) -> None:
        """`found` keeps what the runtime has built, since that is slow and fits any shape."""
        self._form = form
        self._features = features
        self._names = [
            n for n, nest in form.inputs.items() if (features.of_cell[numbers_in(nest)] >= 0).any()
        ]
        dtypes = {field.name: field.dtype for field in form.runtime.signature.inputs}
        if fixed := [name for name in self._names if not dtypes[name].startswith("float")]:
            raise BadRequest(f"There are no gradients by {some_fields(fixed)}, only by floats")
        self.cells = np.concatenate([numbers_in(form.inputs[name]) for name in self._names])
        if output not in found:
            try:
                found[output] = form.runtime.differentiate(method, output, self._names)
            except Exception as error:
                raise BadRequest(
                    f"The model's {output!r} gives no gradients ({summarise(error)})"
                ) from error
        self._gradients = found[output]

    def at(self, rows: Array, shape: tuple[int, ...], places: Array | int) -> Array:
        """Of the output's element at each row's place."""
        weights = np.zeros((len(rows), *shape))
        weights.reshape(len(rows), -1)[np.arange(len(rows)), places] = 1
        found = self._gradients(self._form.to_tensors(rows), weights)
        return np.concatenate([found[name].reshape(len(rows), -1) for name in self._names], axis=1)

    def with_values(self, instances: Array, points: Array) -> Array:
        """A row for each point of each instance, which gives the cells that are not these."""
        values = points.reshape(-1, len(self.cells))
        if len(self.cells) == self._form.width:
            return values
        rows = instances.repeat(points.shape[1], axis=0)
        rows[:, self.cells] = values
        return rows

    def sigmas(self, noise: SmoothGrad) -> Array:
        if noise.feature_noise_sigma is None:
            return np.full(len(self.cells), noise.noise_sigma)
        sigmas, inputs = np.zeros(self._form.width), self._features.inputs
        for each in noise.feature_noise_sigma.noise_sigma:
            if each.name not in inputs:
                raise BadRequest(f"featureNoiseSigma: there is no {some_fields([each.name])}")
            sigmas[numbers_in(inputs[each.name])] = each.sigma
        return sigmas.take(self.cells)

    def image_shape(self) -> tuple[int, ...]:
        shape = np.shape(self._form.inputs[self._names[0]])  # type: ignore[arg-type]
        if len(self._names) > 1 or len(shape) not in (2, 3):
            raise BadRequest("XRAI explains one input, of height, width and perhaps channels")
        if max(shape[:2]) > regions.MAX_SIDE:
            raise BadRequest(f"XRAI takes images of up to {regions.MAX_SIDE} pixels a side")
        return shape


def by_gradients(
    task: Task,
    slopes: Slopes,
    settings: IntegratedGradients,
    output_shape: tuple[int, ...],
    by_regions: bool,
    ends: Array,
    turn_rows: int,
) -> Turns[Attributions]:
    features, cells, count = task.features, slopes.cells, len(task.baselines)
    values = np.zeros((*task.outputs.shape, features.count))
    path = _Path(slopes, settings, output_shape, max(1, turn_rows // GRADIENT_COST))
    feature_of_cell, segments = features.of_cell[cells], None
    for first in range(0, task.outputs.size, path.at_once):
        some = np.arange(first, min(first + path.at_once, task.outputs.size))
        rows, columns = np.divmod(some, task.outputs.shape[1])
        instances, places = task.instances[rows], task.outputs[rows, columns]
        found = np.zeros((len(some), len(cells)))
        for which in range(count):
            found += yield from path.integrate(instances, task.baselines_for(rows, which), places)
        for row, column, of_cells in zip(rows, columns, found / count, strict=True):
            if by_regions and column == 0:
                image = task.instances[row, cells].astype(float).reshape(slopes.image_shape())
                segments = yield from regions.segment(image)
            if segments is not None:
                of_cells = yield from regions.share_out(of_cells, segments)
            values[row, column] = np.bincount(feature_of_cell, of_cells, features.count)
    of_baselines = ends.sum(axis=0) / count
    change = task.of_instances - of_baselines
    # Against the attributions' own size, where they cancel to a change of nearly nothing.
    scale = np.maximum(np.abs(change), 1e-3 * np.abs(values).sum(axis=2)).clip(1e-300)
    return Attributions(
        values, task.of_instances, of_baselines, np.abs(values.sum(axis=2) - change) / scale
    )


@cache
def _gauss_legendre(count: int) -> tuple[Array, Array]:
    """Points from 0 to 1 and their weights, which are exact for a polynomial of twice as many."""
    points, weights = np.polynomial.legendre.leggauss(count)
    return (points + 1) / 2, weights / 2


class _Path:
    """The points between a baseline and an instance at which the slope is taken."""

    def __init__(
        self, slopes: Slopes, settings: IntegratedGradients, shape: tuple[int, ...], turn_rows: int
    ) -> None:
        self._slopes, self._shape, self._turn_rows = slopes, shape, turn_rows
        noise = settings.smooth_grad_config
        self._sigmas = slopes.sigmas(noise) if noise else None
        samples = noise.noisy_sample_count if noise else 1
        shares, weights = _gauss_legendre(settings.step_count)
        self._shares = shares.repeat(samples)[:, None]
        self._weights = weights.repeat(samples)[:, None] / samples
        self.at_once = max(1, turn_rows // len(self._shares))
        """How many instances fit in a turn."""

    def integrate(self, instances: Array, baselines: Array, places: Array) -> Turns[Array]:
        cells = self._slopes.cells
        random = np.random.default_rng(0)
        start = baselines.take(cells, axis=-1).astype(np.float64)
        change = instances.take(cells, axis=1).astype(np.float64) - start
        slope = np.zeros(change.shape)
        for first in range(0, len(self._shares), self._turn_rows):
            some = slice(first, first + self._turn_rows)
            points = self._shares[some] * change[:, None]
            points += start[..., None, :]
            if self._sigmas is not None:
                points += random.standard_normal(points.shape[1:]) * self._sigmas
            steps = points.shape[1]
            rows = self._slopes.with_values(instances, points)
            found = self._slopes.at(rows, self._shape, places.repeat(steps))
            terms = found.reshape(points.shape) * self._weights[some]
            terms[:, 0] += slope  # In order, so that the sum does not depend on the size of a turn.
            slope = terms.sum(axis=1)
            yield
        attributions: Array = change * slope
        return attributions
