"""Celery tasks. Each carries an id, claims its row, and is safe to run twice."""

from contextlib import ExitStack, closing, suppress
from typing import Any

from celery import shared_task

from endpoints import artifacts
from endpoints.errors import ApiError, Code
from endpoints.services import batches, imports
from workers.node.batches import Runner
from workers.node.importing import Interrupted, Node, import_artifact


@shared_task(name=imports.TASK, bind=True)
def import_version(task: Any, operation_pk: int) -> None:
    supervisor = task.app.supervisor
    if not (operation := imports.claim(operation_pk, supervisor.worker.pk)):
        return

    def is_wanted() -> bool:
        return not supervisor.stopping.is_set() and imports.is_still_claimed(operation)

    node = Node(supervisor.warm_parent, is_wanted)
    try:
        with supervisor.import_places, artifacts.scratch(operation.operation_id) as scratch:
            imports.finish(operation, import_artifact(operation.request["files"], scratch, node))
    except Interrupted:
        pass
    except ApiError as error:
        imports.fail(operation, error)
    except Exception as error:
        imports.fail(operation, ApiError(Code.INTERNAL, f"The import failed: {error}"))
        raise


@shared_task(name=batches.TASK, bind=True)
def run_batch_job(task: Any, job_pk: int) -> None:
    """Run a job's shards for as long as any is free, on one of this worker's cores."""
    supervisor = task.app.supervisor
    if not supervisor.batch_cores.acquire(blocking=False):
        return
    with ExitStack() as stack, suppress(Interrupted):
        stack.callback(supervisor.batch_cores.release)
        runner = None
        while not supervisor.stopping.is_set() and (
            shard := batches.claim(job_pk, supervisor.worker.pk)
        ):
            try:
                runner = runner or stack.enter_context(closing(Runner(shard.job, supervisor)))
                runner.run(shard)
            except Interrupted:
                raise
            except Exception as error:
                batches.release(shard, ApiError(Code.INTERNAL, f"A shard failed: {error}"))
                raise
