"""How far the values of a feature, or of a prediction, have moved from what they were."""

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from typing import Any, NamedTuple

BINS = 10
MAX_COLUMNS = 200
LEAST_VALUES = 30
MODERATE, LARGE = 0.1, 0.25
"""The customary marks of the population stability index."""

_MISSING, _OTHER = "(missing)", "(other)"


class Bin(NamedTuple):
    label: str
    before: float
    now: float


class Shift(NamedTuple):
    name: str
    score: float
    bins: list[Bin]

    @property
    def size(self) -> str:
        return "large" if self.score >= LARGE else "moderate" if self.score >= MODERATE else "small"


def columns_of(rows: Iterable[Any], names: Sequence[str], whole: str) -> dict[str, list[Any]]:
    """The plain values of some rows, by name. `whole` names a row that has no parts."""
    by_key, columns = {name.casefold(): name for name in names}, defaultdict(list)
    for row in rows:
        if type(row) is list and len(row) == len(names):
            row = dict(zip(names, row, strict=True))
        elif type(row) is dict and names:
            row = {by_key[k.casefold()]: v for k, v in row.items() if k.casefold() in by_key}
        else:
            row = {names[0] if len(names) == 1 else whole: row}
        for name, value in islice(_values_in(row, ""), MAX_COLUMNS):
            columns[name].append(value)
    return columns


def _values_in(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if len(name) > 200:
        return
    if type(value) is dict:
        for key, item in value.items():
            own = f"{name}.{key}" if name else key
            if type(item) in (dict, list):
                yield from _values_in(item, own)
            else:
                yield own, item
    elif type(value) is list:
        for index, item in enumerate(value):
            yield from _values_in(item, f"{name}[{index}]")
    else:
        yield name, value


def shifts(before: dict[str, list[Any]], now: dict[str, list[Any]]) -> list[Shift]:
    """The largest first."""
    known = (n for n in now if min(len(now[n]), len(before.get(n, ()))) >= LEAST_VALUES)
    found = (_shift(name, before[name], now[name]) for name in islice(known, MAX_COLUMNS))
    return sorted(found, key=lambda shift: -shift.score)


def _shift(name: str, before: list[Any], now: list[Any]) -> Shift:
    old: Counter[Any]
    new: Counter[Any]
    numbers = sorted(filter(_is_number, before))
    if len(set(numbers)) > BINS:
        edges = sorted({numbers[len(numbers) * n // BINS] for n in range(1, BINS)})
        between = (f"{low:.4g} to {high:.4g}" for low, high in pairwise(edges))
        ranges = [f"up to {edges[0]:.4g}", *between, f"over {edges[-1]:.4g}"]
        labels: dict[Any, str] = dict(enumerate(ranges))
        old, new = (
            Counter(bisect_left(edges, v) if _is_number(v) else _rest(v) for v in values)
            for values in (before, now)
        )
    else:
        old, new = (Counter(map(_category, values)) for values in (before, now))
        commonest = [key for key, _ in (old + new).most_common(BINS) if key != _MISSING]
        labels = {key: key for key in sorted(commonest, key=lambda key: (len(key), key))}
        for counts in (old, new):
            for rare in counts.keys() - labels.keys() - {_MISSING, _OTHER}:
                counts[_OTHER] += counts.pop(rare)
    labels |= {key: key for key in (_OTHER, _MISSING) if old[key] or new[key]}

    # Half a value in every bin keeps an empty one finite, and what chance alone gives is taken off.
    score = -(len(labels) - 1) * (1 / len(before) + 1 / len(now))
    for key in labels:
        p = (old[key] + 0.5) / (len(before) + len(labels) / 2)
        q = (new[key] + 0.5) / (len(now) + len(labels) / 2)
        score += (q - p) * math.log(q / p)
    bins = [
        Bin(label, old[key] / len(before), new[key] / len(now)) for key, label in labels.items()
    ]
    return Shift(name, max(0.0, score), bins)


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e300


def _rest(value: Any) -> str:
    return _MISSING if value is None or value == "NaN" or value != value else _OTHER


def _category(value: Any) -> str:
    if _rest(value) == _MISSING:
        return _MISSING
    return f"{value:.6g}" if _is_number(value) or type(value) is bool else str(value)[:60]
