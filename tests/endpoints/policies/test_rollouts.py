"""The defaults, held to real models: a retrained one passes, and a broken one does not."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import convert, to_builtins
from sklearn.datasets import load_breast_cancer, load_diabetes, load_digits
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

from endpoints.policies.differences import Differences, predictions_in
from endpoints.policies.rollouts import Calls, Rules, Tally, Verdict, is_untried, judge, split_at
from endpoints.policies.signatures import breaking_change
from tests.support.strategies import json_values


def verdict(current, candidate, seed):
    """Of one step, at 25 requests of one row a second."""
    tally, rows = Tally(), np.random.default_rng(seed)
    for second in range(1, 1000):
        for row in rows.integers(len(current), size=25):
            tally.differences.add([current[row].tolist()], [candidate[row].tolist()])
            tally.mirrored.count += 1
            tally.sent += 1
        if (found := judge(Rules(), 0, tally, second)[0]) is not Verdict.WAIT:
            return found, second
    raise AssertionError


def answers(kind, data, method, seed, change=lambda y: y):
    """On held-out rows, by a model that had its own sample of the others."""
    x, y = data(return_X_y=True)
    rows = np.random.default_rng(seed).choice(np.arange(0, len(x), 2), len(x) * 2 // 5, False)
    return getattr(kind(30, random_state=seed).fit(x[rows], change(y[rows])), method)(x[1::2])


def swap_two(labels):
    return np.where(labels < 2, 1 - labels, labels)


@pytest.mark.parametrize(
    ("kind", "data", "method", "mistake"),
    [
        (RandomForestClassifier, load_breast_cancer, "predict", swap_two),
        (RandomForestClassifier, load_breast_cancer, "predict_proba", swap_two),
        (RandomForestClassifier, load_digits, "predict", swap_two),
        (RandomForestClassifier, load_digits, "predict_proba", swap_two),
        (RandomForestRegressor, load_diabetes, "predict", lambda y: y * 2),
        (RandomForestRegressor, load_diabetes, "predict", np.sort),
    ],
)
def test_a_retrained_model_passes_and_a_mistaken_one_does_not(kind, data, method, mistake):
    current = answers(kind, data, method, seed=0)
    for seed in (1, 2, 3):
        assert verdict(current, answers(kind, data, method, seed), seed) == (Verdict.PASS, 10)
        assert verdict(current, answers(kind, data, method, seed, mistake), seed)[0] is Verdict.FAIL


@pytest.mark.parametrize(
    ("current", "candidate", "expected"),
    [
        (0.001, 0.004, Verdict.PASS),
        (0.1, 0.9, Verdict.FAIL),
        (250_000.0, 261_000.0, Verdict.PASS),
        (250_000.0, 250.0, Verdict.FAIL),
        (1, [0.2, 0.8], Verdict.FAIL),
        (1.5, float("nan"), Verdict.FAIL),
        (float("nan"), float("nan"), Verdict.PASS),
    ],
)
def test_traffic_that_is_one_row_over_and_over(current, candidate, expected):
    assert verdict(np.array([current]), np.array([candidate]), 0)[0] is expected


def test_each_target_is_held_to_its_own_scale():
    targets = np.random.default_rng(0).normal(size=(200, 2)) * [1e6, 3]
    assert verdict(targets, targets * [1, -1], 0)[0] is Verdict.FAIL


@pytest.mark.parametrize(
    ("tally", "elapsed_s", "expected", "words"),
    [
        (Tally(mirrored=Calls(29)), 60, Verdict.WAIT, "29 of the 30"),
        (Tally(mirrored=Calls(29)), 601, Verdict.FAIL, "no verdict in 600 s"),
        (Tally(mirrored=Calls(30)), 9, Verdict.WAIT, "well so far"),
        (Tally(mirrored=Calls(30, errors=1)), 60, Verdict.WAIT, "may yet be chance"),
        (Tally(mirrored=Calls(5, errors=5), last_error="boom"), 1, Verdict.FAIL, "boom"),
        (Tally(Calls(100, 10), Calls(100, 10), Calls(30)), 60, Verdict.PASS, ""),
        (Tally(mirrored=Calls(30), timed=30, slow=25), 1, Verdict.FAIL, "2 times as long for 83%"),
        (Tally(Calls(100), Calls(40, 40), last_error="400"), 1, Verdict.FAIL, "100.0%"),
        (Tally(current=Calls(100), sent=4), 60, Verdict.WAIT, "answered none"),
        (Tally(current=Calls(30)), 60, Verdict.PASS, ""),
    ],
)
def test_errors_latency_and_samples(tally, elapsed_s, expected, words):
    tally.sent += tally.mirrored.count
    found, reason = judge(Rules(max_difference=1), 0, tally, elapsed_s)
    assert (found, words in reason) == (expected, True)


@pytest.mark.parametrize("tally", [Tally(current=Calls(30)), Tally(mirrored=Calls(30), sent=30)])
def test_answers_that_cannot_be_compared_pass_only_if_nobody_asked_for_that(tally):
    assert judge(Rules(), 0, tally, 9)[0] is Verdict.WAIT
    found, reason = judge(Rules(), 0, tally, 10)
    assert (found, "--max-difference" in reason) == (Verdict.FAIL, True)
    assert judge(Rules(max_difference=1), 0, tally, 10)[0] is Verdict.PASS
    assert judge(unattended := Rules(min_samples=0), 0, tally, 10)[0] is Verdict.PASS
    assert is_untried(unattended, 0, tally)


def test_each_tensor_of_a_reply_is_an_output_of_its_own():
    differences = Differences()
    for price, share in np.random.default_rng(0).random((50, 2)).tolist():
        ours, theirs = (
            [{"name": "price", "data": [price * 1e5]}, {"name": "share", "data": [own]}]
            for own in (share, 1 - share)
        )
        differences.add(ours, theirs)
    assert differences.largest() == (1, "share.data")


def test_two_thousand_values_of_a_reply_are_compared():
    for alike, share in [(1999, 1 / 2000), (2000, 0)]:
        (differences := Differences()).add(["a"] * 3000, ["a"] * alike + ["b"] * (3000 - alike))
        assert differences.largest()[0] == share


@pytest.mark.parametrize(
    "reply",
    [
        lambda long, label: [{"long": long, "label": label}],
        lambda long, label: {"long": [long], "label": [label]},
        lambda long, label: [{"name": "long", "data": long}, {"name": "label", "data": [label]}],
    ],
    ids=["rows", "columns", "tensors"],
)
def test_a_long_output_hides_no_other(reply):
    (differences := Differences()).add(reply([0.5] * 3000, "hen"), reply([0.5] * 3000, "fox"))
    difference, output = differences.largest()
    assert (difference, output[:5]) == (1, "label")


def test_a_tally_stays_small_when_the_keys_of_replies_vary():
    total = Differences()
    for number in range(500):
        (part := Differences()).add([{str(number): 0.5}], [{str(number): 0.5}])
        total.merge(part)
    assert len(total.numbers) < 70


def columns(*names, **fields):
    return {"layout": "columns", "inputs": [{"name": name} for name in names], **fields}


def tensors(**shapes):
    return {"layout": "tensors", "inputs": [{"name": n, "shape": s} for n, s in shapes.items()]}


@pytest.mark.parametrize(
    ("current", "candidate", "words"),
    [
        (columns("a", "b"), columns("a", "b"), ""),
        (columns("a", "b"), columns("b", "a"), "Its input 1 is 'b', and was 'a'."),
        (columns("a", "b"), columns("a"), "Its number of inputs is 1, and was 2."),
        (columns("x0", "x1", named=False), columns("a", "b"), ""),
        (columns("a", "b"), tensors(x=[2]), ""),
        (columns("a"), {"layout": "body", "inputs": []}, ""),
        (tensors(x=[4]), tensors(input=[None]), ""),
        (tensors(x=[4]), tensors(x=[5]), "Its input 'x' has the shape [5], and had [4]."),
        (tensors(a=[], b=[]), tensors(b=[], a=[]), ""),
        (tensors(a=[], b=[]), tensors(a=[], c=[]), "It has no input 'b'."),
        (tensors(a=[]) | {"task": "embed"}, tensors(a=[]), "It has another task than the"),
    ],
)
def test_a_signature_shows_some_changes_that_would_break_callers(current, candidate, words):
    found = breaking_change(current, candidate)
    assert found.startswith(words) if words else not found


def test_a_candidate_takes_only_from_the_model_that_it_replaces():
    assert split_at({"1": 70, "2": 30}, "1", "3", 10) == {"1": 63, "2": 30, "3": 7}


@given(st.lists(st.tuples(json_values, json_values), max_size=6))
def test_any_replies_can_be_compared_stored_and_added_up(pairs):
    whole, merged, same = Differences(), Differences(), Differences()
    for pair in pairs:
        ours, theirs = (predictions_in(json.dumps({"predictions": v}).encode()) for v in pair)
        whole.add(ours, theirs)
        same.add(ours, ours)
        (part := Differences()).add(ours, theirs)
        stored = json.dumps(to_builtins(part), allow_nan=False)
        assert "\\u0000" not in stored.replace("\\\\", "")  # PostgreSQL refuses it.
        merged.merge(convert(json.loads(stored), Differences))
    assert 0 <= whole.largest()[0] <= 1
    assert merged.largest()[0] == pytest.approx(whole.largest()[0])
    assert same.largest()[0] == 0
