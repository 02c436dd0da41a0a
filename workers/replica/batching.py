"""Which waiting requests run together, and what each gets back."""

import traceback
from functools import partial
from typing import Any, NamedTuple

from workers.dialects.instances import locate
from workers.dialects.vertex import VertexDialect
from workers.replica.blame import find_culprit
from workers.runtimes.base import Runtime, summarise
from workers.tensors import (
    RowCountError,
    Rows,
    Tensors,
    check_rows,
    count_rows,
    join_rows,
    take_rows,
)

MERGE_ROWS = 1024
"""Requests are merged up to this many rows. Beyond it nothing is saved, and the first waits."""

SLICE_ROWS = 8192
"""A larger request runs in slices, which bounds memory and lets others in between."""

MAX_OUTPUT_BYTES = 256 << 20


class Job:
    """One request, from decoding to its last slice."""

    __slots__ = ("inputs", "link", "method", "rows", "slices", "stream")

    def __init__(self, link: Any, stream: int, method: str, inputs: Rows | Tensors) -> None:
        self.link = link
        self.stream = stream
        self.method = method
        self.inputs = inputs
        self.rows = len(inputs) if isinstance(inputs, list) else count_rows(inputs)
        self.slices: tuple[Tensors, ...] = ()


class Failure(NamedTuple):
    status: int
    message: str


Result = bytes | Failure | None
"""A reply's body, or why there is none, or None for a job that has slices left."""


class Batcher:
    def __init__(self, runtime: Runtime, dialect: VertexDialect) -> None:
        self._runtime = runtime
        self._dialect = dialect
        self._independent = runtime.signature.independent_rows
        self._free_sizes = any(None in field.shape for field in runtime.signature.inputs)

    def choose(self, waiting: list[Job]) -> tuple[list[Job], list[Job]]:
        """The oldest job with those that may join it, and the rest in their order."""
        first, *others = waiting
        batch, rest = [first], []
        room = MERGE_ROWS - first.rows if self._independent else 0
        for job in others:
            if (
                job.rows <= room
                and job.method == first.method
                and (not self._free_sizes or self._shapes(job) == self._shapes(first))
            ):
                batch.append(job)
                room -= job.rows
            else:
                rest.append(job)
        return batch, rest

    def run(self, batch: list[Job]) -> list[Result]:
        """A result for each job. One job's fault never reaches another."""
        if len(batch) == 1:
            return [self._run_alone(batch[0])]
        try:
            counts = [job.rows for job in batch]
            outputs = self._runtime.run(batch[0].method, self._join(batch))
            check_rows(outputs, sum(counts))
            return list(self._dialect.encode(outputs, counts))
        except Exception:
            # By halves, so that one bad request does not cost a run for each of its neighbours.
            half = len(batch) // 2
            return self.run(batch[:half]) + self.run(batch[half:])

    def _tensors(self, job: Job) -> Tensors:
        if isinstance(job.inputs, list):
            job.inputs = self._dialect.stack(job.inputs)
        return job.inputs

    def _shapes(self, job: Job) -> list[tuple[int, ...]]:
        return [array.shape[1:] for array in self._tensors(job).values()]

    def _join(self, batch: list[Job]) -> Tensors:
        rows: Rows = []
        for job in batch:
            if not isinstance(job.inputs, list):
                return join_rows([self._tensors(job) for job in batch])
            rows += job.inputs
        return self._dialect.stack(rows)

    def _run_alone(self, job: Job) -> Result:
        inputs, start, rows = self._tensors(job), 0, job.rows
        if rows > SLICE_ROWS and self._independent:
            start = len(job.slices) * SLICE_ROWS
            inputs = take_rows(inputs, start, start + SLICE_ROWS)
            rows = count_rows(inputs)
        try:
            outputs = self._runtime.run(job.method, inputs)
            check_rows(outputs, rows)
        except (MemoryError, OSError, RowCountError) as error:
            return _own_fault(error)
        except Exception as error:
            return self._refusal(job, inputs, start, error)
        try:
            if rows == job.rows:
                return self._dialect.encode(outputs, [rows])[0]
            return self._gather(job, outputs, rows)
        except Exception as error:
            return _own_fault(error)

    def _gather(self, job: Job, outputs: Tensors, rows: int) -> Result:
        if sum(array.nbytes for array in outputs.values()) * job.rows > MAX_OUTPUT_BYTES * rows:
            limit = f"{MAX_OUTPUT_BYTES >> 20} MB"
            return Failure(400, f"The predictions would pass {limit}: send fewer instances at once")
        job.slices += (outputs,)
        if len(job.slices) * SLICE_ROWS < job.rows:
            return None
        return self._dialect.encode(join_rows(job.slices), [job.rows])[0]

    def _refusal(self, job: Job, inputs: Tensors, start: int, error: Exception) -> Failure:
        """The replica has answered before, so it is these rows that the model will not take."""
        where = "instances"
        run = partial(self._runtime.run, job.method)
        if self._independent and (culprit := find_culprit(run, inputs)):
            where = locate(self._runtime.signature, start + culprit.row, culprit.column)
            error = culprit.error
        elif job.rows == 1:
            where = locate(self._runtime.signature, 0)
        return Failure(400, f"{where}: the model refused it ({summarise(error)})")


def _own_fault(error: Exception) -> Failure:
    traceback.print_exception(error)
    return Failure(500, f"The model failed ({summarise(error)}).")
