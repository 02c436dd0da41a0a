"""Batch prediction jobs. Workers claim their shards one at a time, in tasks."""

import re
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from endpoints.errors import ApiError, Code, failed_precondition, invalid, not_found
from endpoints.models import BatchJob, Operation, Shard
from endpoints.names import Parent, VersionName
from endpoints.resources import timestamp
from endpoints.services import audit, fleet, operations, revisions, tasks, versions

TASK = "roost.run_batch_job"
MAX_ACTIVE_JOBS = 1000
MAX_ATTEMPTS = 3

State = BatchJob.State


def active() -> QuerySet[BatchJob]:
    return BatchJob.objects.filter(state__in=BatchJob.ACTIVE)


def create(
    parent: Parent, name: VersionName, values: Mapping[str, Any], request: dict[str, Any]
) -> BatchJob:
    if name.parent != parent:
        raise invalid(f"The model must be in {parent}.")
    with revisions.change():
        if active().count() >= MAX_ACTIVE_JOBS:
            raise ApiError(
                Code.RESOURCE_EXHAUSTED,
                f"{MAX_ACTIVE_JOBS:,} jobs are active: wait for some to end.",
            )
        version = versions.find(name)
        prefix = request["outputConfig"]["gcsDestination"]["outputUriPrefix"].rstrip("/")
        title = re.sub(r"[^\w.-]", "_", version.model.display_name, flags=re.ASCII)
        moment = re.sub(r"[-:.]", "_", timestamp(timezone.now()))
        job = BatchJob.objects.create(
            **parent._asdict(),
            **values,
            version=version,
            request=request | {"model": version.model.name, "modelVersionId": str(version.number)},
            output_directory=f"{prefix}/prediction-{title}-{moment}",
        )
        job.shards.create()
        audit.record("CreateBatchPredictionJob", job.name, model=version.name)
        transaction.on_commit(partial(tasks.send, TASK, job.pk))
    return job


def find(parent: Parent, job_id: str) -> BatchJob:
    if not (job := BatchJob.objects.filter(**parent._asdict(), job_id=job_id).first()):
        raise not_found(f"Batch prediction job {job_id}")
    return job


def cancel(job: BatchJob) -> None:
    """Its workers see that their claims are gone, and stop. The shards that are done stay."""
    with transaction.atomic():
        fail(job.pk, ApiError(Code.CANCELLED, "It was cancelled."))
        audit.record("CancelBatchPredictionJob", job.name)


def delete(job: BatchJob, api_version: str) -> Operation:
    if job.state in BatchJob.ACTIVE:
        raise failed_precondition(f"{job.name} has not ended: wait for it, or cancel it.")
    with transaction.atomic():
        job.delete()
        audit.record(kind := Operation.Kind.DELETE_BATCH_JOB, job.name)
        return operations.begin(kind, job.parent, "", api_version, done=True)


def fail(job_pk: int, error: ApiError) -> None:
    state = State.CANCELLED if error.code is Code.CANCELLED else State.FAILED
    _end(job_pk, state, error_code=error.code.number, error_message=error.message.replace("\0", ""))


def _end(job_pk: int, state: State, **fields: Any) -> None:
    """The first ending stands."""
    now = timezone.now()
    active().filter(pk=job_pk).update(state=state, end_time=now, update_time=now, **fields)


def _open() -> QuerySet[Shard]:
    return Shard.objects.filter(done=False, job__state__in=BatchJob.ACTIVE)


def _lock(job_pk: int) -> bool:
    """Hold the job's row until the transaction ends. False if it has been deleted."""
    return bool(BatchJob.objects.filter(pk=job_pk).update(update_time=timezone.now()))


def claim(job_pk: int, worker_pk: int) -> Shard | None:
    """One of the job's shards that nobody has, unless as many are running as it allows."""
    with transaction.atomic():
        shards = _open().filter(job=job_pk)
        if not _lock(job_pk):
            return None
        if not (shard := shards.filter(worker=None).select_related("job").order_by("pk").first()):
            return None
        most = shard.job.request.get("dedicatedResources", {}).get("maxReplicaCount")
        if most and shards.exclude(worker=None).count() >= most:
            return None
        if shard.attempts >= MAX_ATTEMPTS:
            fail(
                job_pk,
                ApiError(Code.ABORTED, f"A worker stopped during one shard {MAX_ATTEMPTS} times."),
            )
            return None
        shard.worker_id = worker_pk
        shard.attempts += 1
        shard.succeeded = shard.failed = 0
        shard.save()
        pending = BatchJob.objects.filter(pk=job_pk, state=State.PENDING)
        pending.update(state=State.RUNNING, start_time=timezone.now())
    return shard


def _claimed(shard: Shard) -> QuerySet[Shard]:
    return _open().filter(pk=shard.pk, worker=shard.worker_id, attempts=shard.attempts)


def report(shard: Shard) -> bool:
    """Store its counts, and say whether it is still this worker's."""
    return bool(_claimed(shard).update(succeeded=shard.succeeded, failed=shard.failed))


def release(shard: Shard, error: ApiError | None) -> None:
    """Give it up for another try. Without an error, the try that it was on does not count."""
    if error and shard.attempts >= MAX_ATTEMPTS and report(shard):
        fail(shard.job_id, error)
    attempts = shard.attempts if error else shard.attempts - 1
    _claimed(shard).update(worker=None, succeeded=0, failed=0, attempts=attempts)


def finish(shard: Shard, pieces: Iterable[dict[str, Any]] = ()) -> None:
    """A job's first shard ends with the pieces that it has cut, and its last ends the job."""
    with transaction.atomic():
        _lock(shard.job_id)
        if not _claimed(shard).update(done=True, succeeded=shard.succeeded, failed=shard.failed):
            return
        if Shard.objects.bulk_create(Shard(job_id=shard.job_id, piece=piece) for piece in pieces):
            transaction.on_commit(offer)
        elif not _open().filter(job=shard.job_id).exists():
            _end(shard.job_id, State.SUCCEEDED)


def count_cores() -> int:
    return sum(fleet.open_workers().values_list("cores", flat=True))


def offer() -> None:
    """Send a task for each idle core, to the oldest jobs that have shards which nobody has."""
    _open().filter(worker__seen_time__lt=revisions.alive_since()).update(worker=None)
    if not (free := _open().filter(worker=None).order_by("job", "pk")).exists():
        return
    idle = count_cores() - _open().exclude(worker=None).count()
    for job_pk in free.values_list("job", flat=True)[: max(0, idle)]:
        tasks.send(TASK, job_pk)
