"""Celery tasks. Each carries an id, claims its row, and is safe to run twice."""

from typing import Any

from celery import shared_task

from endpoints import artifacts
from endpoints.errors import ApiError, Code
from endpoints.services import imports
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
        with artifacts.scratch(operation.operation_id) as scratch:
            imports.finish(operation, import_artifact(operation.request["files"], scratch, node))
    except Interrupted:
        pass
    except ApiError as error:
        imports.fail(operation, error)
    except Exception as error:
        imports.fail(operation, ApiError(Code.INTERNAL, f"The import failed: {error}"))
        raise
