"""How far one model's replies are from another's, from 0 (the same) to 1 (unrelated, or worse).

It reads any JSON, so it knows no dialect. Texts, booleans and whole numbers are labels, which agree
or do not. Other numbers are measured against how much they vary from row to row.
"""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from msgspec import Struct

MAX_VALUES = 2000
"""The most that are compared of one reply."""

MAX_OUTPUTS = MAX_LABELS = 64
MAX_COLUMNS = 16
VARIED = 12
"""With fewer distinct values than this, their spread says nothing of their scale."""

FORM = "the form of the reply"
_ENVELOPES = ("predictions", "outputs", "results", "result", "data", "output", "choices")
_OTHERS = ""

Pair = tuple[str, Any, Any]
"""An output, and each model's value."""


class Numbers(Struct):
    count: int = 0
    total: float = 0
    """The sum of both models' values."""
    squares: float = 0
    """The sum of their squares."""
    distance: float = 0
    """The sum of the squared differences between the two models."""
    distinct: set[float] = set()

    def add(self, current: float, candidate: float) -> None:
        self.count += 1
        self.total += current + candidate
        self.squares += current * current + candidate * candidate
        self.distance += (current - candidate) ** 2
        if len(self.distinct) < VARIED:
            self.distinct.add(current)

    def merge(self, other: "Numbers") -> None:
        self.count += other.count
        self.total += other.total
        self.squares += other.squares
        self.distance += other.distance
        self.distinct = set(islice(self.distinct | other.distinct, VARIED))

    @property
    def difference(self) -> float:
        """Their mean squared distance, as a share of that between two values taken at random."""
        scale = self.squares - self.total**2 / (2 * self.count)
        if len(self.distinct) < VARIED:
            are_shares = all(0 <= value <= 1 for value in self.distinct)
            scale = max(scale, self.count / 2 if are_shares else self.squares / 8)
        return min(1.0, self.distance / scale) if scale > 0 else float(self.distance > 0)


class Labels(Struct):
    given: dict[str, int] = {}
    """How many times the current model gave each label."""
    changed: dict[str, int] = {}
    """How many of those times the candidate gave another."""

    def add(self, label: str, given: int, changed: int) -> None:
        if label not in self.given and len(self.given) >= MAX_LABELS:
            label = _OTHERS
        self.given[label] = self.given.get(label, 0) + given
        self.changed[label] = self.changed.get(label, 0) + changed

    def merge(self, other: "Labels") -> None:
        for label, given in other.given.items():
            self.add(label, given, other.changed[label])

    @property
    def difference(self) -> float:
        return sum(self.changed.values()) / sum(self.given.values())

    def by_label(self) -> Iterator[tuple[str, int, int]]:
        return ((label, n, self.changed[label]) for label, n in self.given.items() if label)


class Differences(Struct):
    """Two models' replies, compared output by output. It stays small however many it has seen."""

    replies: int = 0
    numbers: dict[str, Numbers] = {}
    labels: dict[str, Labels] = {}

    def add(self, current: Any, candidate: Any) -> None:
        """Two models' predictions for one request."""
        self.replies += 1
        is_alike = True
        for output, ours, theirs in islice(_pairs(current, candidate, ""), MAX_VALUES):
            kinds = {_kind(ours), _kind(theirs)}
            output = self._known_as(ascii(output.strip(".")[:100])[1:-1] or "prediction")
            if float in kinds and kinds <= {int, float}:
                self.numbers.setdefault(output, Numbers()).add(float(ours), float(theirs))
            elif len(kinds) == 1 and kinds.isdisjoint({list, dict}):
                label = ascii(ours)[:60]
                self.labels.setdefault(output, Labels()).add(label, 1, repr(ours) != repr(theirs))
            else:
                is_alike = False
        self.labels.setdefault(FORM, Labels()).add(_OTHERS, 1, not is_alike)

    def merge(self, other: "Differences") -> None:
        self.replies += other.replies
        for output, numbers in other.numbers.items():
            self.numbers.setdefault(self._known_as(output), Numbers()).merge(numbers)
        for output, labels in other.labels.items():
            self.labels.setdefault(self._known_as(output), Labels()).merge(labels)

    def _known_as(self, output: str) -> str:
        is_known = output == FORM or output in self.numbers or output in self.labels
        has_room = len(self.numbers) + len(self.labels) < MAX_OUTPUTS
        return output if is_known or has_room else "other outputs"

    def largest(self) -> tuple[float, str]:
        """The largest difference, and the output that has it."""
        outputs: list[tuple[str, Numbers | Labels]] = [*self.numbers.items(), *self.labels.items()]
        found = ((each.difference, output) for output, each in outputs)
        return max(found, key=lambda pair: pair[0], default=(0.0, ""))


def predictions_in(reply: bytes) -> Any:
    """A reply less what names the model or the request. Raises ValueError if it is not JSON."""
    try:
        found = json.loads(reply)
    except RecursionError:
        raise ValueError("It is nested too deeply.") from None
    if type(found) is dict:
        return next((found[key] for key in _ENVELOPES if key in found), found)
    return found


def _kind(value: Any) -> type:
    """NaN, and what is too large to square, can only be the same or not."""
    is_unmeasurable = type(value) in (int, float) and not abs(value) < 1e100
    return str if is_unmeasurable else type(value)


def _pairs(ours: Any, theirs: Any, output: str, depth: int = 0) -> Iterator[Pair]:
    """The values side by side. Where the forms part, the pair is of what is there."""
    if depth > 32:
        return
    if type(ours) is type(theirs) is dict and ours.keys() == theirs.keys():
        if _is_tensor(ours):
            output = f"{output}.{ours['name']}"
        yield from _in_turn(_pairs(ours[k], theirs[k], f"{output}.{k}", depth + 1) for k in ours)
    elif type(ours) is type(theirs) is list and len(ours) == len(theirs):
        if ours and _is_tensor(ours[0]):
            tensors = zip(ours, theirs, strict=True)
            yield from _in_turn(_pairs(our, their, output, depth + 1) for our, their in tensors)
            return
        for our, their in zip(ours, theirs, strict=True):
            if _are_columns(our) and type(their) is list and len(our) == len(their):
                names = (f"{output}[{column}]" for column in range(len(our)))
                yield from zip(names, our, their, strict=True)
            else:
                yield from _pairs(our, their, output, depth + 1)
    else:
        yield output, ours, theirs


def _is_tensor(value: Any) -> bool:
    return type(value) is dict and type(value.get("name")) is str and "data" in value


def _in_turn(outputs: Iterable[Iterator[Pair]]) -> Iterator[Pair]:
    """A value of each, round and round, so that a long one cannot take all of MAX_VALUES."""
    while outputs:
        unended = []
        for pairs in outputs:
            if pair := next(pairs, None):
                yield pair
                unended.append(pairs)
        outputs = unended


def _are_columns(row: Any) -> bool:
    """Several targets may each have their own scale. Probabilities share one."""
    return (
        type(row) is list
        and 1 < len(row) <= MAX_COLUMNS
        and all(type(value) is float for value in row)
        and not all(0 <= value <= 1 for value in row)
    )
