import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from workers.dialects.base import Served
from workers.dialects.vertex import VertexDialect
from workers.replica import batching
from workers.replica.batching import MERGE_ROWS, SLICE_ROWS, Batcher
from workers.replica.jobs import Failure, Job
from workers.replica.reading import readers_of
from workers.runtimes.base import Runtime
from workers.runtimes.predictor import PredictorRuntime
from workers.signature import Field, Signature


class Echo(Runtime):
    """Gives the first column, or its negation. It refuses NaN, and drops rows that hold -1."""

    def __init__(self, independent=True):
        self.sizes = []
        self.signature = Signature(
            interface="echo",
            layout="columns",
            inputs=(Field("a", "float64"), Field("b", "float64")),
            methods={"same": (), "negated": ()},
            independent_rows=independent,
        )

    def run(self, method, inputs):
        rows = inputs["float64"]
        self.sizes.append(len(rows))
        if np.isnan(rows).any():
            raise ValueError(f"NaN beside {rows[:, 0].max()}")
        return {"y": rows[rows[:, 1] != -1, 0] * (1 if method == "same" else -1)}


def answer_all(runtime, requests):
    dialect = VertexDialect(runtime.signature)
    batcher, answers = Batcher(runtime), {}
    bodies = [{"instances": rows, "parameters": {"method": method}} for method, rows in requests]
    waiting = [
        Job(None, n, dialect, *dialect.decode(json.dumps(b).encode())) for n, b in enumerate(bodies)
    ]
    while waiting:
        batch, waiting = batcher.choose(waiting)
        for job, result in zip(batch, batcher.run(batch), strict=True):
            if result is None:
                waiting.append(job)
            else:
                failed = isinstance(result, Failure)
                answers[job.stream] = (
                    result._replace(error=None) if failed else json.loads(result)["predictions"]
                )
    return answers


sizes = st.integers(1, 5) | st.sampled_from([600, MERGE_ROWS, SLICE_ROWS + 1])
shapes = st.tuples(st.sampled_from(["same", "negated"]), sizes, st.none() | st.floats(0, 1))


@settings(max_examples=60)
@given(st.lists(shapes, min_size=1, max_size=12))
def test_each_caller_gets_its_own_answer_or_its_own_error(shapes):
    requests, expected = [], {}
    for number, (method, size, bad_at) in enumerate(shapes):
        rows = [[number * 100_000.0 + row, 0] for row in range(size)]
        expected[number] = [row[0] * (1 if method == "same" else -1) for row in rows]
        if bad_at is not None:
            row = int(bad_at * (size - 1))
            rows[row][1] = None
            cause = f"the model refused it (ValueError: NaN beside {rows[row][0]})"
            expected[number] = Failure(400, f"instances[{row}][1] (b): {cause}")
        requests.append((method, rows))
    runtime = Echo()
    assert answer_all(runtime, requests) == expected
    assert max(runtime.sizes) <= SLICE_ROWS


def test_merging_is_capped_by_rows():
    runtime = Echo()
    answer_all(runtime, [("same", [[1, 1]] * 300)] * 7)
    assert runtime.sizes == [900, 900, 300]


def test_rows_that_may_depend_on_each_other_are_neither_merged_nor_sliced():
    runtime = Echo(independent=False)
    answer_all(runtime, [("same", [[1, 1]] * size) for size in (1, 2, SLICE_ROWS + 5)])
    assert runtime.sizes == [1, 2, SLICE_ROWS + 5]


def test_too_few_answers_are_never_dealt_out():
    answers = answer_all(Echo(), [("same", [[1, -1], [2, 0]]), ("same", [[3, 0]])])
    assert (answers[0].status, answers[1]) == (500, [3])


def test_a_small_request_passes_a_sliced_one():
    answers = answer_all(Echo(), [("same", [[1, 1]] * 3 * SLICE_ROWS), ("same", [[2, 2]])])
    assert list(answers) == [1, 0]


def test_the_size_of_predictions_is_limited(monkeypatch: pytest.MonkeyPatch):
    monkeypatch.setattr(batching, "MAX_OUTPUT_BYTES", SLICE_ROWS * 8)
    (failure,) = answer_all(Echo(), [("same", [[1, 1]] * 2 * SLICE_ROWS)]).values()
    assert "send fewer instances" in failure.message


class Spoiler:
    """It changes its instances, and gives its answers in an array that it uses again."""

    max_batch_size = 4

    def __init__(self):
        self.answers = np.zeros(4)

    def predict(self, body):
        numbers = [instance.pop() for instance in body["instances"]]
        if -1 in numbers:
            raise ValueError("negative")
        self.answers[: len(numbers)] = numbers
        return self.answers[: len(numbers)]


def test_a_predictor_that_changes_its_instances_gets_them_whole_on_each_try():
    runtime = PredictorRuntime(Spoiler(), "spoiler")
    read, batcher = readers_of(runtime.signature, Served(), None)(b"predict"), Batcher(runtime)

    def job(*numbers):
        return read(None, 0, json.dumps({"instances": [[7, n] for n in numbers]}).encode())

    first, refusal, last = batcher.run([job(1), job(2, -1), job(3)])
    assert (first, last) == (b'{"predictions":[1.0]}', b'{"predictions":[3.0]}')
    assert refusal.message == "instances[1]: the model refused it (ValueError: negative)"
    assert json.loads(batcher.finish(job(*range(10))))["predictions"] == [*range(10)]
    assert batcher.finish(job(*range(6), -1, 0)).message.startswith("instances[6]:")
