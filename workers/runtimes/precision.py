"""Whether the splits of trees show that the scaler before them worked in float32.

A `StandardScaler` keeps the same float64 state whichever it was fitted on. But a split lies on one
of its outputs, or midway between two, and those were rounded differently. Each test here needs
evidence that chance does not give: in doubt, the answer is no.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from workers.tensors import Array

Kind = Literal["values", "midpoints", "exact midpoints"]
"""Where a library puts a split. Only for the last does it not round its input to float32 first."""

_SIGMAS = 4.5
"""How far one precision must lead the other. Unopposed, that takes 21 splits."""
_MOST_DECIMALS = 6
_MOST_COLUMNS = 64


@dataclass(frozen=True)
class Splits:
    """The distinct splits on one column of a scaler's output."""

    kind: Kind
    thresholds: Array
    mean: float
    scale: float
    transform: Callable[[Array], Array]
    """The scaler's own arithmetic, which works in the precision that it is given."""

    def unscaled(self) -> Array:
        return np.asarray(self.thresholds * self.scale + self.mean)


def shows_float32(columns: Sequence[Splits]) -> bool:
    """The columns are of one scaler, which has one precision for them all."""
    columns = sorted(columns, key=lambda column: -len(column.thresholds))[:_MOST_COLUMNS]
    with np.errstate(all="ignore"):
        return (
            _are_short([c for c in columns if c.kind == "exact midpoints"])
            or _are_outputs([c for c in columns if c.kind == "values"])
            or _fit_decimals([c for c in columns if c.kind != "exact midpoints"])
        )


def _fits_in(values: Array | float, bits: int) -> Array:
    return np.asarray(np.ldexp(np.frexp(values)[0], bits) % 1 == 0)


def _are_short(columns: Sequence[Splits]) -> bool:
    """A midpoint of two float32 has some 25 bits, and a float64 quotient has 53."""
    # A round scale keeps short numbers short, and round splits come of either precision.
    telling = [
        c.thresholds[~_fits_in(c.thresholds, 16) & (np.abs(c.thresholds) > 1e-6)]
        for c in columns
        if not _fits_in(c.scale, 40)
    ]
    short = _fits_in(np.concatenate([[], *telling]), 33)
    return len(short) >= 4 and bool(short.mean() >= 0.9)


def _are_outputs(columns: Sequence[Splits]) -> bool:
    """In float32 a scaler skips some numbers, and not those that it skips in float64."""
    narrow: list[bool] = []
    wide: list[bool] = []
    for column in columns:
        # Evenly spaced values can share one rounding error, and so all pass by one coincidence.
        if _steps_in_one(column, origin=column.unscaled()[len(column.thresholds) // 2]):
            continue
        nearest = column.unscaled().astype(np.float32)
        inputs = nearest + np.spacing(nearest) * np.arange(-3, 4, dtype=np.float32)[:, None]
        narrow += _gives(column, inputs)
        wide += _gives(column, inputs.astype(np.float64))
    # Not all: a split that parts missing values from the rest lies beyond the data.
    return _beats(narrow, wide, times=10) and sum(narrow) >= 0.9 * len(narrow)


def _fit_decimals(columns: Sequence[Splits]) -> bool:
    """Data with few decimals can be read back from its splits, and scaled again both ways."""
    narrow, wide, widened = [], [], []
    for column in columns:
        if (inputs := _decimals_beside(column)) is not None:
            rounded = inputs.astype(np.float32)
            narrow += _explains(column, rounded)
            wide += _explains(column, inputs)
            widened += _explains(column, rounded.astype(np.float64))
    return _beats(narrow, wide, times=2) and _beats(narrow, widened, times=2)


def _decimals_beside(column: Splits) -> Array | None:
    """For each split the two nearest values that the data could hold, if it has few decimals."""
    if (unit := _steps_in_one(column, origin=0)) is None:
        return None
    sums = np.rint(2 * column.unscaled() * unit)
    gaps = 0 if column.kind == "values" else 2 - sums % 2
    return np.array([(sums - gaps) / (2 * unit), (sums + gaps) / (2 * unit)])


def _steps_in_one(column: Splits, origin: float) -> float | None:
    """The least power of ten for which the splits lie on whole or half steps from the origin."""
    middles = column.unscaled()
    error = (np.abs(middles) + abs(origin) + abs(column.mean) + column.scale) * 2.0**-22
    for decimals in range(_MOST_DECIMALS + 1):
        unit = 10.0**decimals
        if np.median(error) * unit > 0.02:  # Any number would pass for one with so many.
            break
        halves = 2 * unit * (middles - origin)
        if np.mean(np.abs(halves - np.rint(halves)) <= 2 * unit * error) >= 0.9:
            return unit
    return None


def _gives(column: Splits, inputs: Array) -> list[bool]:
    outputs = column.transform(inputs).astype(np.float32)
    return list(np.sum(outputs == column.thresholds, axis=0) > 0)


def _explains(column: Splits, pairs: Array) -> list[bool]:
    outputs = column.transform(pairs).astype(np.float32)
    return list(outputs.mean(axis=0, dtype=np.float64) == column.thresholds)


def _beats(ours: Sequence[bool], theirs: Sequence[bool], times: int) -> bool:
    """A sign test, on the splits that only one of two precisions explains."""
    lead = np.array(ours, int) - np.array(theirs, int)
    won, lost = int((lead > 0).sum()), int((lead < 0).sum())
    return won >= times * lost and won - lost > _SIGMAS * math.sqrt(won + lost)
