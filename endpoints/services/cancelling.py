"""Cancelling an operation, of whatever kind."""

from endpoints.models import Operation
from endpoints.services import audit, deployments, imports, rollouts


def cancel(operation: Operation) -> None:
    """One that has ended, or that cannot be undone, is left as it is."""
    if operation.done:
        return
    audit.record("CancelOperation", operation.name)
    if rollout := rollouts.active().filter(operation=operation).first():
        rollouts.roll_back(rollout)
    elif operation.kind == Operation.Kind.UPLOAD_MODEL:
        imports.cancel(operation)
    else:
        deployments.cancel(operation)
