"""Shapley values of any model, from its answers to rows that mix an instance with a baseline."""

import math
import zlib
from abc import ABC, abstractmethod
from functools import cache

import numpy as np

from workers.tensors import Array

MAX_ENUMERATED = 10
"""With this many features that differ from the baseline, or fewer, every mix of them is tried."""

MIN_PATHS = 4
"""Fewer could not show their own error."""

LEAST_ERROR = 1e-9
"""No sample is said to be exact."""


def differs(instances: Array, baselines: Array) -> Array:
    """Two missing values are the same."""
    found: Array = (instances != baselines) & ((instances == instances) | (baselines == baselines))
    return found


def count_mixes(features: int, paths: int) -> int:
    if features <= MAX_ENUMERATED:
        return max(0, (1 << features) - 2)
    return 2 * max(MIN_PATHS, paths) * (features - 1)


class Mixes(ABC):
    """The rows to ask about, between one instance and one baseline."""

    def __init__(self, instance: Array, baseline: Array, features: Array, places: Array) -> None:
        self.instance = instance
        self.baseline = baseline
        self.features = features
        """Those that differ."""
        self._places = places
        """For each cell, its feature's place among them. Any place will do for the other cells."""

    def rows(self, start: int, stop: int) -> Array:
        chosen = self._from_instance(start, stop)
        if self.instance.dtype.kind not in "biuf":
            return np.where(chosen, self.instance, self.baseline)
        # By their bits, since `where` branches on each cell, and a processor cannot guess these.
        own, other = (row.view(f"u{row.itemsize}") for row in (self.instance, self.baseline))
        rows: Array = chosen.astype(own.dtype)
        rows *= own ^ other
        rows ^= other
        return rows.view(self.instance.dtype)

    @abstractmethod
    def _from_instance(self, start: int, stop: int) -> Array: ...

    @abstractmethod
    def solve(self, scores: Array, of_baseline: Array, of_instance: Array) -> tuple[Array, Array]:
        """Values, as outputs by features, and the sum of their variances for each output."""


class EveryMix(Mixes):
    def _from_instance(self, start: int, stop: int) -> Array:
        return _members(len(self.features))[start + 1 : stop + 1].take(self._places, axis=1)

    def solve(self, scores: Array, of_baseline: Array, of_instance: Array) -> tuple[Array, Array]:
        gains = np.vstack((scores, of_instance)) - of_baseline
        weights = _weights(len(self.features))[-len(gains) :]  # The baseline itself gains nothing.
        return gains.T @ weights, np.zeros(len(of_instance))


@cache
def _members(features: int) -> Array:
    """Whether each mix takes each feature from the instance."""
    return (np.arange(1 << features)[:, None] >> np.arange(features) & 1).astype(bool)


@cache
def _weights(features: int) -> Array:
    """A mix counts for the features that it has, and against those that it lacks."""
    members = _members(features)
    sizes = members.sum(axis=1, keepdims=True)
    shares = np.array([1 / (features * math.comb(features - 1, n)) for n in range(features)] + [0])
    weights: Array = np.where(members, shares[sizes - 1], -shares[sizes])
    return weights


class Paths(Mixes):
    """Brings in the features one at a time, in random orders, each of them also reversed.

    An order and its reverse together are exact for every effect of one feature or of two.
    """

    def __init__(
        self, instance: Array, baseline: Array, features: Array, places: Array, paths: int
    ) -> None:
        super().__init__(instance, baseline, features, places)
        # Seeded by the pair itself. Its answer is then the same in any request, and the errors
        # of different pairs cancel in an average.
        pair = np.concatenate((instance, baseline))
        seed = zlib.crc32(ascii(pair.tolist()).encode() if pair.dtype == object else pair.tobytes())
        turns = (
            np.random.default_rng(seed)
            .random((max(MIN_PATHS, paths), len(features)))
            .argsort(axis=1)
        )
        self._turns = np.concatenate((turns, len(features) - 1 - turns))
        """For each order, when each feature comes in."""
        narrow = np.min_scalar_type(len(features))
        self._turns_of_cells = self._turns.astype(narrow).take(places, axis=1)

    def _from_instance(self, start: int, stop: int) -> Array:
        order, turn = np.divmod(np.arange(start, stop), len(self.features) - 1)
        turns = self._turns_of_cells.take(order, axis=0)
        return turns <= turn.astype(turns.dtype)[:, None]

    def solve(self, scores: Array, of_baseline: Array, of_instance: Array) -> tuple[Array, Array]:
        orders, features = self._turns.shape
        walks = np.empty((orders, features + 1, len(of_instance)))
        walks[:, 0], walks[:, -1] = of_baseline, of_instance
        walks[:, 1:-1] = scores.reshape(orders, features - 1, -1)
        gains = (walks[:, 1:] - walks[:, :-1])[np.arange(orders)[:, None], self._turns]
        paths = orders // 2
        estimates = (gains[:paths] + gains[paths:]) / 2
        values = estimates.sum(axis=0) / paths
        variance = np.square(estimates - values).sum(axis=(0, 1)) / (paths * (paths - 1))
        # Paths may all agree by chance. Where features interact, assume the next would not.
        size = np.square(values).sum(axis=0)
        interplay = np.square(gains[0] - gains[paths]).sum(axis=0)
        by_chance = variance <= LEAST_ERROR**2 * size
        return values.T, np.where(
            by_chance, interplay / (2 * paths) ** 2 + LEAST_ERROR**2 * size, variance
        )


def mixes_between(instance: Array, baseline: Array, of_cell: Array, paths: int) -> Mixes:
    # In the order of their cells, which unlike their own is the same in every request.
    features = np.array([*dict.fromkeys(of_cell[differs(instance, baseline)].tolist())], np.intp)
    place_of_feature = np.zeros(len(of_cell), np.intp)
    place_of_feature[features] = np.arange(len(features))
    places = place_of_feature[of_cell]
    if len(features) <= MAX_ENUMERATED:
        return EveryMix(instance, baseline, features, places)
    return Paths(instance, baseline, features, places, paths)
