"""The processes of an installation: who is alive, and what workers report."""

import secrets
from collections.abc import Iterable
from datetime import timedelta
from typing import Any

from django.db.models import Count, Max, Q, QuerySet, Sum
from django.db.models.functions import Now

from endpoints.errors import not_found
from endpoints.models import (
    Control,
    DeployedModel,
    Endpoint,
    Gateway,
    Lease,
    LogLine,
    Replica,
    Version,
    Worker,
)
from endpoints.policies.load import Load
from endpoints.policies.placement import State
from endpoints.services import audit, revisions, usage

LOG_LINES_KEPT = 5000
"""For each endpoint."""

FORGOTTEN_AFTER = timedelta(days=1)


def hold_lease(name: str, holder: str) -> bool:
    """Take or renew a lease, which lapses when its holder falls silent."""
    values = {"holder": holder, "seen_time": Now()}
    free = Q(holder=holder) | Q(seen_time__lt=revisions.alive_since())
    if Lease.objects.filter(free, name=name).update(**values):
        return True
    return Lease.objects.get_or_create(name=name, defaults=values)[1]


def report_gateway(name: str, revision: int) -> None:
    values = {"revision": revision, "seen_time": Now()}
    if not Gateway.objects.filter(name=name).update(**values):
        Gateway.objects.create(name=name, **values)


def forget_gateway(name: str) -> None:
    Gateway.objects.filter(name=name).delete()


def report_control(name: str, address: str, certificate: str) -> None:
    values = {"address": address, "certificate": certificate}
    if not Control.objects.filter(name=name, **values).update(seen_time=Now()):
        with revisions.change():
            Control.objects.update_or_create(name=name, defaults=values | {"seen_time": Now()})


def forget_control(name: str) -> None:
    Lease.objects.filter(holder=name).delete()
    Control.objects.filter(name=name).delete()


def register_worker(name: str, cores: int, memory_mb: int, door: str, door_key: str = "") -> Worker:
    """A worker that starts has no processes and no imports, whatever its last life reported."""
    values = {"cores": cores, "memory_mb": memory_mb, "door": door, "seen_time": Now()}
    values |= {
        "token": secrets.token_hex(16),
        "door_key": door_key,
        "warm": False,
        "leaving": False,
    }
    with revisions.change():
        worker, _ = Worker.objects.update_or_create(name=name, defaults=values)
        _release(worker)
    return worker


def _this_life(worker: Worker) -> QuerySet[Worker]:
    """Its row, unless a later process has registered under the same name."""
    return Worker.objects.filter(pk=worker.pk, token=worker.token)


def report_worker(worker: Worker, warm: bool) -> bool:
    """Its heartbeat. False if another process has taken its name."""
    return bool(_this_life(worker).update(warm=warm, seen_time=Now()))


def announce_leaving(worker: Worker) -> None:
    with revisions.change():
        _this_life(worker).update(leaving=True)


def is_handing_over(worker: Worker) -> bool:
    """Whether it has replicas that other workers are about to take."""
    movable = worker.replicas.filter(retired_revision=None, deployed_model__shortfall="")
    return _this_life(worker).exists() and open_workers().exists() and movable.exists()


def withdraw_worker(worker: Worker) -> int:
    """Take a worker's replicas out of the routes, and free its imports and shards for others."""
    with revisions.change() as revision:
        if _this_life(worker).update(door="", warm=False):
            _release(worker)
    return revision


def _release(worker: Worker) -> None:
    """Record that it runs nothing."""
    worker.replicas.exclude(state=State.ASLEEP).update(state=State.STARTING, pid=None)
    worker.operations.filter(done=False).update(worker=None)
    worker.shards.filter(done=False).update(worker=None)
    Endpoint.touch(deployed_models__replicas__worker=worker)


def drain_worker(name: str, drained: bool) -> None:
    with revisions.change():
        if not Worker.objects.filter(name=name).update(drained=drained):
            raise not_found(f"Worker {name}")
        audit.record("DrainWorker" if drained else "ResumeWorker", f"workers/{name}")


def live_workers() -> QuerySet[Worker]:
    return Worker.objects.filter(seen_time__gt=revisions.alive_since()).exclude(door="")


def open_workers() -> QuerySet[Worker]:
    """Those that take new work."""
    return live_workers().filter(drained=False, leaving=False)


def workers_in_use() -> QuerySet[Any]:
    """Every worker, with `is_live`, `placed`, `awake`, `used_mb`, and why a replica cannot move."""
    is_awake = Q(replicas__pid__isnull=False)
    return Worker.objects.annotate(
        is_live=Q(seen_time__gt=revisions.alive_since()),
        placed=Count("replicas"),
        awake=Count("replicas", filter=is_awake),
        used_mb=Sum("replicas__memory_mb", filter=is_awake, default=0),
        shortfall=Max("replicas__deployed_model__shortfall"),
    )


def report_replicas(statuses: dict[int, dict[str, Any]], stopped: Iterable[int]) -> None:
    """Store the fields that have changed, by replica, and delete the replicas that have stopped."""
    with revisions.change():
        Endpoint.touch(deployed_models__replicas__in=[*statuses, *stopped])
        for replica_pk, status in statuses.items():
            own = {name: value for name, value in status.items() if name != "explanations"}
            Replica.objects.filter(pk=replica_pk).update(**own)
            if settled := status.get("explanations"):
                DeployedModel.objects.filter(replicas=replica_pk).update(explanations=settled)
            if memory_mb := status.get("memory_mb"):
                Version.objects.filter(deployed_models__replicas=replica_pk).update(
                    memory_mb=memory_mb
                )
        changed = DeployedModel.objects.filter(replicas__in=[*statuses, *stopped])
        # With no load, so that the history has the new count of replicas.
        usage.report("workers", 0, dict.fromkeys(changed.values_list("pk", flat=True), Load()))
        Replica.objects.filter(pk__in=stopped).delete()


def append_logs(lines: list[LogLine]) -> None:
    if not lines:
        return
    for endpoint in Endpoint.objects.filter(pk__in={line.endpoint_id for line in lines}):
        LogLine.objects.bulk_create(line for line in lines if line.endpoint_id == endpoint.pk)
        newest_first = endpoint.log_lines.order_by("-pk").values("pk")
        first_to_go = newest_first[LOG_LINES_KEPT : LOG_LINES_KEPT + 1]
        endpoint.log_lines.filter(pk__lte=first_to_go).delete()


def forget_dead() -> None:
    dead = {"seen_time__lt": Now() - FORGOTTEN_AFTER}
    Gateway.objects.filter(**dead).delete()
    Control.objects.filter(**dead).delete()
    Worker.objects.filter(**dead, replicas=None, drained=False).delete()
