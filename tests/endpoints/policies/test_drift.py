import numpy as np
from hypothesis import given

from endpoints.policies import drift
from tests.support.strategies import json_values

NAMES = ["steady", "moved", "plan", "gaps"]


def rows(seed, count, changed):
    random = np.random.default_rng(seed)
    return [
        [
            random.normal(),
            random.normal(changed),
            str(random.choice(["a", "b"], p=[0.3, 0.7] if changed else [0.5, 0.5])),
            None if changed and random.random() < 0.6 else random.random(),
        ]
        for _ in range(count)
    ]


def sizes(before, now):
    found = drift.shifts(*(drift.columns_of(each, NAMES, "") for each in (before, now)))
    return [(shift.name, shift.size) for shift in found]


def test_the_largest_shifts_come_first_however_the_rows_are_spelled():
    now = [dict(zip(map(str.upper, NAMES), row, strict=True)) for row in rows(1, 1000, 1)]
    expected = [("gaps", "large"), ("moved", "large"), ("plan", "moderate"), ("steady", "small")]
    assert sizes(rows(0, 1000, 0), now) == expected


def test_chance_alone_is_seldom_taken_for_drift():
    found = [
        size for seed in range(50) for _, size in sizes(rows(seed, 200, 0), rows(seed + 99, 200, 0))
    ]
    assert found.count("small") > 0.95 * len(found)


@given(json_values, json_values)
def test_any_rows_can_be_compared(before, now):
    for shift in drift.shifts(*(drift.columns_of([row] * 30, ["x"], "") for row in (before, now))):
        assert shift.score >= 0
        assert sum(each.before for each in shift.bins) == sum(each.now for each in shift.bins) == 1
