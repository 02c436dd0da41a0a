"""What gateways and workers report, and where replicas are put."""

from collections.abc import Iterable
from typing import Any

from django.db.models import Q, QuerySet
from django.utils import timezone

from endpoints.models import DeployedModel, Endpoint, Gateway, Lease, LogLine, Replica, Worker
from endpoints.policies.placement import Forget, Placed, Retire, Start, place
from endpoints.services import revisions

LOG_LINES_KEPT = 5000
"""For each endpoint."""


def hold_lease(name: str, holder: str) -> bool:
    """Take or renew a lease, which lapses when its holder falls silent."""
    values = {"holder": holder, "seen_time": timezone.now()}
    free = Q(holder=holder) | Q(seen_time__lt=revisions.alive_since())
    if Lease.objects.filter(free, name=name).update(**values):
        return True
    return Lease.objects.get_or_create(name=name, defaults=values)[1]


def report_gateway(name: str, revision: int) -> None:
    values = {"revision": revision, "seen_time": timezone.now()}
    if not Gateway.objects.filter(name=name).update(**values):
        Gateway.objects.create(name=name, **values)


def forget_gateway(name: str) -> None:
    Gateway.objects.filter(name=name).delete()


def register_worker(name: str, cores: int) -> Worker:
    """A worker that starts has no processes and no imports, whatever its last life reported."""
    values = {"cores": cores, "seen_time": timezone.now()}
    worker, _ = Worker.objects.update_or_create(name=name, defaults=values)
    withdraw_worker(worker)
    return worker


def withdraw_worker(worker: Worker) -> int:
    """Take a worker's replicas out of the routes, and free its imports and shards for others."""
    with revisions.change() as revision:
        report_worker(worker, warm=False)
        worker.replicas.update(address="", pid=None)
        worker.operations.filter(done=False).update(worker=None)
        worker.shards.filter(done=False).update(worker=None)
    return revision


def report_worker(worker: Worker, warm: bool) -> None:
    Worker.objects.filter(pk=worker.pk).update(warm=warm, seen_time=timezone.now())


def live_workers() -> QuerySet[Worker]:
    return Worker.objects.filter(seen_time__gt=revisions.alive_since())


def report_replicas(statuses: dict[int, dict[str, Any]], stopped: Iterable[int]) -> int:
    with revisions.change() as revision:
        for replica_pk, status in statuses.items():
            own = {name: value for name, value in status.items() if name != "explanations"}
            Replica.objects.filter(pk=replica_pk).update(**own)
            if settled := status.get("explanations"):
                DeployedModel.objects.filter(replicas=replica_pk).update(explanations=settled)
        Replica.objects.filter(pk__in=stopped).delete()
    return revision


def append_logs(lines: list[LogLine]) -> None:
    if not lines:
        return
    for endpoint in Endpoint.objects.filter(pk__in={line.endpoint_id for line in lines}):
        LogLine.objects.bulk_create(line for line in lines if line.endpoint_id == endpoint.pk)
        newest_first = endpoint.log_lines.order_by("-pk").values("pk")
        endpoint.log_lines.filter(
            pk__lte=newest_first[LOG_LINES_KEPT : LOG_LINES_KEPT + 1]
        ).delete()


def place_replicas() -> None:
    if not _placement():
        return
    with revisions.change() as revision:
        for action in _placement():
            match action:
                case Start(deployed_model, worker):
                    Replica.objects.create(deployed_model_id=deployed_model, worker_id=worker)
                case Retire(replica):
                    Replica.objects.filter(pk=replica).update(retired_revision=revision)
                case Forget(replica):
                    Replica.objects.filter(pk=replica).delete()


def _placement() -> list[Start | Retire | Forget]:
    deployed_models = DeployedModel.objects.only("state", "min_replicas")
    rows = Replica.objects.values_list(
        "pk", "deployed_model", "worker", "address", "retired_revision"
    )
    replicas = [
        Placed(pk, deployed, worker, ready=bool(address), retired=retired is not None)
        for pk, deployed, worker, address, retired in rows
    ]
    wanted = {deployed.pk: deployed.wanted_replicas for deployed in deployed_models}
    return list(place(wanted, replicas, dict(live_workers().values_list("pk", "cores"))))
