"""Which waiting requests run together, and what each gets back."""

import traceback
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import accumulate, takewhile
from typing import cast

from workers.dialects.instances import locate
from workers.errors import BadRequest, summarise
from workers.link import WINDOW
from workers.replica.blame import find_culprit
from workers.replica.jobs import Chunk, Failure, Job, LongJob, Result
from workers.runtimes.base import Runtime
from workers.tensors import (
    WHOLE,
    RowCountError,
    Rows,
    Tensors,
    Whole,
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


class Batcher:
    def __init__(self, runtime: Runtime) -> None:
        signature = runtime.signature
        self._runtime = runtime
        views = [signature, *map(signature.for_method, signature.signature_defs)]
        # For a SavedModel's other methods, the dialects give inputs that run whole.
        self._independent = any(view.independent_rows for view in views)
        self._free_sizes = any(None in field.shape for view in views for field in view.inputs)
        self._merge_rows = (signature.max_rows or MERGE_ROWS) if self._independent else 0
        self._slice_rows = signature.max_rows or SLICE_ROWS
        self._weighs = signature.task is not None and self._independent

    def choose(self, waiting: list[Job], most_rows: int = WHOLE) -> tuple[list[Job], list[Job]]:
        """The oldest job with those that may join it, and the rest in their order."""
        first, *others = waiting
        batch, rest = [first], []
        if (room := min(self._merge_rows, most_rows) - first.rows) <= 0:
            return batch, others
        reach = self._within_a_call(waiting) - 1 if self._weighs else len(others)
        for job in others[:reach]:
            if (
                job.rows <= room
                and job.method == first.method
                and job.dialect is first.dialect
                and (not self._free_sizes or job.shapes() == first.shapes())
            ):
                batch.append(job)
                room -= job.rows
            else:
                rest.append(job)
        return batch, rest + others[reach:]

    def _within_a_call(self, waiting: list[Job]) -> int:
        """How many of the oldest jobs."""
        weights = (
            1 if type(job) is LongJob else sum(self._runtime.weigh(job.tensors()))
            for job in waiting
        )
        return _fitting(weights)

    def run(self, batch: list[Job]) -> list[Result]:
        """A result for each job. One job's fault never reaches another."""
        if len(batch) == 1:
            return [self._run_alone(batch[0])]
        try:
            outputs = self._call(batch[0], _join(batch))
            check_rows(outputs, sum([job.rows for job in batch]))
            return cast(list[Result], batch[0].dialect.encode(outputs, batch))
        except Exception:
            for job in batch:
                job.restore()
            # By halves, so that one bad request does not cost a run for each of its neighbours.
            half = len(batch) // 2
            return self.run(batch[:half]) + self.run(batch[half:])

    def _call(self, job: Job, inputs: Tensors) -> Tensors:
        run = self._runtime.consume if job.decode_again else self._runtime.run
        return run(job.method, inputs)

    def finish(self, job: Job) -> Result:
        """Take all of its turns now."""
        while (result := self._run_alone(job)) is None:
            pass
        return result

    def _run_alone(self, job: Job) -> Result:
        if type(job) is LongJob:
            return job.take_turn()
        try:
            if job.chunks is not None:
                return _next_of(job.chunks)
            inputs, start, rows = job.tensors(), 0, job.rows
            if self._weighs or (WHOLE > rows > self._slice_rows and self._independent):
                start = sum(map(count_rows, job.slices))
                inputs = take_rows(inputs, start, start + self._slice_rows)
                if self._weighs:
                    inputs = take_rows(inputs, 0, _fitting(self._runtime.weigh(inputs)))
                rows = count_rows(inputs)
            try:
                outputs = self._call(job, inputs)
            except (MemoryError, OSError, RowCountError):
                raise
            except self._runtime.caller_errors as error:
                return self._refusal(job, start, rows, error)
            if isinstance(inputs, Whole):
                _check_size(outputs, 1)
                _check_instances(outputs, inputs.instances)
            else:
                check_rows(outputs, rows)
            if rows < job.rows:
                return self._gather(job, outputs, rows)
            (body,) = job.dialect.encode(outputs, [job])
        except BadRequest as error:
            return Failure(error.status, str(error))
        except Exception as error:
            traceback.print_exc()
            return Failure(500, f"The model failed ({summarise(error)}).", error)
        if isinstance(body, bytes):
            return body
        job.chunks, job.window = body, WINDOW
        return None

    def _gather(self, job: Job, outputs: Tensors, rows: int) -> Result:
        _check_size(outputs, job.rows / rows)
        job.slices += (outputs,)
        if sum(map(count_rows, job.slices)) < job.rows:
            return None
        return cast(bytes, job.dialect.encode(join_rows(job.slices), [job])[0])

    def _refusal(self, job: Job, start: int, rows: int, error: Exception) -> Failure:
        """The replica has answered before, so it is these rows that the model will not take."""
        signature, where = self._runtime.signature, "instances"
        run = partial(self._runtime.run, job.method)
        if job.rows == WHOLE:
            return Failure(400, f"The model refused the inputs ({summarise(error)})", error)
        job.restore()
        inputs = take_rows(job.tensors(), start, start + rows)
        if self._independent and (culprit := find_culprit(run, inputs, signature)):
            where, error = locate(signature, start + culprit.row, culprit.column), culprit.error
        elif job.rows == 1 and signature.layout != "body":
            where = locate(signature, 0)
        return Failure(400, f"{where}: the model refused it ({summarise(error)})", error)


def _fitting(weights: Iterable[float]) -> int:
    """How many of the first make up one call, and at least one."""
    return max(1, sum(1 for _ in takewhile(lambda total: total <= 1, accumulate(weights))))


def _next_of(chunks: Iterator[bytes | None]) -> Result:
    try:
        return None if (content := next(chunks)) is None else Chunk(content)
    except StopIteration as end:
        return end.value or b""


def _check_size(outputs: Tensors, times: float) -> None:
    if sum(array.nbytes for array in outputs.values()) * times > MAX_OUTPUT_BYTES:
        limit = f"{MAX_OUTPUT_BYTES >> 20} MB"
        raise BadRequest(f"The predictions would pass {limit}: send fewer instances at once")


def _check_instances(outputs: Tensors, instances: int | None) -> None:
    try:
        if instances is not None:
            check_rows(outputs, instances)
    except RowCountError as error:
        raise BadRequest(
            f'The outputs are not one for each instance: {error}. Send "inputs" to :rawPredict'
        ) from None


def _join(batch: list[Job]) -> Tensors:
    rows: Rows = []
    for job in batch:
        if not isinstance(job.inputs, list):
            return join_rows([job.tensors() for job in batch])
        rows += job.inputs
    return batch[0].dialect.stack(rows)
