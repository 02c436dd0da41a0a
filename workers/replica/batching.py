"""Which waiting requests run together, and what each gets back."""

import traceback
from functools import partial
from typing import Any, NamedTuple

from workers.dialects.instances import locate
from workers.replica.blame import find_culprit
from workers.runtimes.base import Runtime, summarise
from workers.tensors import RowCountError, Tensors, check_rows, count_rows, join_rows, take_rows

MERGE_ROWS = 1024
"""Requests are merged up to this many rows. Beyond it nothing is saved, and the first waits."""

SLICE_ROWS = 8192
"""A larger request runs in slices, which bounds memory and lets others in between."""

MAX_OUTPUT_BYTES = 256 << 20


class Job:
    """One request, from decoding to its last slice."""

    __slots__ = ("answers", "done_rows", "inputs", "link", "method", "rows", "stream", "timeout_s")

    def __init__(
        self, link: Any, stream: int, method: str, inputs: Tensors, timeout_s: int
    ) -> None:
        self.link = link
        self.stream = stream
        self.method = method
        self.inputs = inputs
        self.rows = count_rows(inputs)
        self.timeout_s = timeout_s
        self.done_rows = 0
        self.answers: list[Tensors] = []


class Failure(NamedTuple):
    status: int
    message: str


Result = Tensors | Failure


def next_batch(waiting: list[Job], merge: bool, free_sizes: bool) -> tuple[list[Job], list[Job]]:
    """The oldest job with those that may join it, and the rest in their order."""
    first, *others = waiting
    batch, rest = [first], []
    room = MERGE_ROWS - first.rows if merge else 0
    for job in others:
        if (
            job.rows <= room
            and job.method == first.method
            and (not free_sizes or _shapes(job) == _shapes(first))
        ):
            batch.append(job)
            room -= job.rows
        else:
            rest.append(job)
    return batch, rest


def _shapes(job: Job) -> list[tuple[int, ...]]:
    return [array.shape[1:] for array in job.inputs.values()]


def run_batch(runtime: Runtime, batch: list[Job]) -> list[Result | None]:
    """Each job's result, or None if it has slices left. One job's fault never reaches another."""
    if len(batch) == 1:
        return [_run_alone(runtime, batch[0])]
    try:
        outputs = _run(runtime, batch[0].method, join_rows([job.inputs for job in batch]))
    except Exception:
        # By halves, so that one bad request does not cost a run for each of its neighbours.
        half = len(batch) // 2
        return run_batch(runtime, batch[:half]) + run_batch(runtime, batch[half:])
    results: list[Result | None] = []
    start = 0
    for job in batch:
        results.append(take_rows(outputs, start, start := start + job.rows))
    return results


def _run(runtime: Runtime, method: str, inputs: Tensors) -> Tensors:
    outputs = runtime.run(method, inputs)
    check_rows(outputs, count_rows(inputs))
    return outputs


def _run_alone(runtime: Runtime, job: Job) -> Result | None:
    signature, inputs = runtime.signature, job.inputs
    if job.rows > SLICE_ROWS and signature.independent_rows:
        inputs = take_rows(inputs, job.done_rows, job.done_rows + SLICE_ROWS)
    try:
        outputs = _run(runtime, job.method, inputs)
        return _gather(job, outputs) if job.rows > MERGE_ROWS else outputs
    except (MemoryError, OSError, RowCountError) as error:
        traceback.print_exc()
        return Failure(500, f"The model failed ({summarise(error)}).")
    except Exception as error:
        # The replica has answered before, so it is these rows that the model will not take.
        where = "instances[0]" if job.rows == 1 else "instances"
        run = partial(runtime.run, job.method)
        if signature.independent_rows and (culprit := find_culprit(run, inputs)):
            where = locate(signature, job.done_rows + culprit.row, culprit.column)
        return Failure(400, f"{where}: the model refused it ({summarise(error)})")


def _gather(job: Job, outputs: Tensors) -> Result | None:
    rows = count_rows(outputs)
    if sum(array.nbytes for array in outputs.values()) * job.rows > MAX_OUTPUT_BYTES * rows:
        limit = f"{MAX_OUTPUT_BYTES >> 20} MB"
        return Failure(400, f"The predictions would pass {limit}: send fewer instances at a time")
    job.answers.append(outputs)
    job.done_rows += rows
    return join_rows(job.answers) if job.done_rows == job.rows else None
