"""Celery tasks. Each carries an id, claims its row, and is safe to run twice."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any

from celery import shared_task
from django.db import Error as DatabaseError
from django.db import connection

from endpoints import artifacts
from endpoints.background import RETRY_S
from endpoints.errors import ApiError, Code
from endpoints.services import batches, fleet, imports
from workers.errors import Interrupted
from workers.node.batches import Runner
from workers.node.importing import Node, import_artifact
from workers.node.supervisor import Supervisor


@shared_task(name=imports.TASK, bind=True)
def import_version(task: Any, operation_pk: int) -> None:
    supervisor = task.app.supervisor
    if not _takes_work(supervisor) or not (
        operation := imports.claim(operation_pk, supervisor.worker.pk)
    ):
        return

    def is_wanted() -> bool:
        return not supervisor.stopping.is_set() and imports.is_still_claimed(operation)

    node = Node(supervisor.warm_parent, is_wanted)
    try:
        with supervisor.import_places, artifacts.scratch(operation.operation_id) as scratch:
            imports.finish(operation, import_artifact(operation.request["files"], scratch, node))
    except Interrupted:
        pass
    except DatabaseError:
        _persist(supervisor, lambda: imports.release(operation))
    except ApiError as error:
        _persist(supervisor, partial(imports.fail, operation, error))
    except Exception as error:
        failure = ApiError(Code.INTERNAL, f"The import failed: {error}")
        _persist(supervisor, partial(imports.fail, operation, failure))
        if not isinstance(error, OSError):
            raise


def _takes_work(supervisor: Supervisor) -> bool:
    is_open = fleet.open_workers().filter(pk=supervisor.worker.pk).exists()
    return is_open and not supervisor.stopping.is_set()


def _persist(supervisor: Supervisor, write: Callable[[], None]) -> None:
    """A claim that is neither ended nor given up would be held for as long as the worker lives."""
    while not supervisor.stopping.is_set():
        try:
            write()
            return
        except DatabaseError:
            connection.close()
            time.sleep(RETRY_S)


@shared_task(name=batches.TASK, bind=True)
def run_batch_job(task: Any, job_pk: int) -> None:
    """Run a job's shards for as long as any is free, on one of this worker's cores."""
    supervisor = task.app.supervisor
    if not supervisor.batch_cores.acquire(blocking=False):
        return
    with ExitStack() as stack, suppress(Interrupted):
        stack.callback(supervisor.batch_cores.release)
        runner = None
        while _takes_work(supervisor) and (shard := batches.claim(job_pk, supervisor.worker.pk)):
            try:
                runner = runner or stack.enter_context(closing(Runner(shard.job, supervisor)))
                runner.run(shard)
            except Interrupted:
                raise
            except Exception as error:
                failure = ApiError(Code.INTERNAL, f"A shard failed: {error}")
                _persist(supervisor, partial(batches.release, shard, failure))
                raise
