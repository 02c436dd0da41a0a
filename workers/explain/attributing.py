"""Attributions for instances of one form: the work, cut into turns."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from workers.explain.additive import Additive
from workers.explain.features import Features
from workers.explain.shapley import Mixes, count_mixes, differs, mixes_between
from workers.explain.turns import Turns
from workers.tensors import Array

MAX_PAIRS_IN_A_TURN = 64
"""Each costs some Python, even one that asks the model nothing."""

Score = Callable[[Array], Array]
"""From rows of cells to rows of scores."""


class Attributions(NamedTuple):
    """Each by instance and explained output, and averaged over the baselines."""

    values: Array
    """With a last axis of features."""
    of_instances: Array
    of_baselines: Array
    errors: Array


class Task(NamedTuple):
    instances: Array
    baselines: Array
    features: Features
    outputs: Array
    """For each instance, the places of the scores to explain."""
    of_instances: Array
    """Those scores."""

    def baselines_for(self, rows: Array | slice | int, which: Array | int) -> Array:
        return self.features.holding(self.instances[rows], self.baselines[which])


def count_rows_to_ask(task: Task, paths: int) -> Turns[int]:
    """At most this many mixes go to the model."""
    most = len(task.instances) * len(task.baselines) * count_mixes(task.features.count, paths)
    if most < 1 << 16:
        return most
    total = 0
    for which in range(len(task.baselines)):
        cells = differs(task.instances, task.baselines_for(slice(None), which)).sum(axis=1)
        counts = np.bincount(cells.clip(max=task.features.count))
        total += sum(int(counts[n]) * count_mixes(n, paths) for n in counts.nonzero()[0].tolist())
        yield
    return total


def score_in_turns(score: Score, rows: Array, turn_rows: int) -> Turns[Array]:
    parts = [score(rows[:turn_rows])]
    for start in range(turn_rows, len(rows), turn_rows):
        yield
        parts.append(score(rows[start : start + turn_rows]))
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def score_baselines(task: Task, score: Score, turn_rows: int) -> Turns[Array]:
    """By baseline, instance and explained output."""
    if task.features.held is None:
        return (yield from score_in_turns(score, task.baselines, turn_rows))[:, task.outputs]
    each = []
    for which in range(len(task.baselines)):
        scores = yield from score_in_turns(score, task.baselines_for(slice(None), which), turn_rows)
        each.append(np.take_along_axis(scores, task.outputs, axis=1))
        yield
    return np.array(each)


def by_sums(task: Task, additive: Additive, ends: Array, turn_rows: int) -> Turns[Attributions]:
    features, count = task.features, len(task.baselines)
    values = np.zeros((*task.outputs.shape, features.count))
    pairs = len(task.instances) * count
    step = max(1, turn_rows // (additive.cost * task.outputs.shape[1]))
    for start in range(0, pairs, step):
        if start:
            yield
        rows, which = np.divmod(np.arange(start, min(start + step, pairs)), count)
        pair = task.instances[rows], task.baselines_for(rows, which)
        found = additive.values(*pair, task.outputs[rows], features.of_cell, features.count)
        if count == 1:
            values[start : start + step] = found
        else:
            np.add.at(values, rows, found / count)
    of_baselines = ends.sum(axis=0) / count
    _absorb_rounding(values, task.of_instances - of_baselines)
    return Attributions(values, task.of_instances, of_baselines, np.zeros(of_baselines.shape))


def _absorb_rounding(values: Array, totals: Array) -> None:
    """A library that adds in float32 reports a little more or less than its terms come to."""
    sizes = np.abs(values)
    share = (totals - values.sum(axis=2)) / np.maximum(sizes.sum(axis=2), 1e-300)
    values += sizes * share.clip(-1, 1)[..., None]


def by_mixes(
    task: Task, score: Score, paths: int, ends: Array, turn_rows: int
) -> Turns[Attributions]:
    count = len(task.baselines)
    values = np.zeros((*task.outputs.shape, task.features.count))
    variances = np.zeros(task.outputs.shape)
    for parts in _in_batches(_pairs(task, paths), turn_rows):
        rows = [pair.mixes.rows(start, stop) for pair, start, stop in parts if stop > start]
        scores = score(rows[0] if len(rows) == 1 else np.concatenate(rows)) if rows else None
        end = 0
        for (row, which, mixes, known), start, stop in parts:
            if scores is not None:
                known[start:stop] = scores[end : (end := end + stop - start), task.outputs[row]]
            if stop == len(known):
                found, variance = mixes.solve(known, ends[which, row], task.of_instances[row])
                values[row][:, mixes.features] += found / count
                variances[row] += variance / count**2
        yield
    errors = np.sqrt(variances / np.maximum(np.square(values).sum(axis=2), 1e-300))
    return Attributions(values, task.of_instances, ends.sum(axis=0) / count, errors)


class _Pair(NamedTuple):
    row: int
    baseline: int
    mixes: Mixes
    scores: Array
    """One row for each mix, filled in as the model answers."""


def _pairs(task: Task, paths: int) -> Iterator[_Pair]:
    for row, instance in enumerate(task.instances):
        for which in range(len(task.baselines)):
            baseline = task.baselines_for(row, which)
            mixes = mixes_between(instance, baseline, task.features.of_cell, paths)
            size = count_mixes(len(mixes.features), paths), task.outputs.shape[1]
            yield _Pair(row, which, mixes, np.empty(size))


def _in_batches(pairs: Iterable[_Pair], size: int) -> Iterator[list[tuple[_Pair, int, int]]]:
    """Runs of mixes that together fill a batch, which may hold several pairs or part of one."""
    parts, room = [], size
    for pair in pairs:
        start, whole = 0, False
        while not whole:
            stop = min(len(pair.scores), start + room)
            parts.append((pair, start, stop))
            room, start, whole = room - (stop - start), stop, stop == len(pair.scores)
            if not room or len(parts) == MAX_PAIRS_IN_A_TURN:
                yield parts
                parts, room = [], size
    if parts:
        yield parts
