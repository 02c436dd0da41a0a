"""Carries out the scaling policy."""

from collections import deque

from django.db.models import F, Q

from endpoints.models import DeployedModel
from endpoints.policies import scaling
from endpoints.policies.load import Load
from endpoints.services import audit, revisions
from endpoints.services.usage import Loads


class Autoscaler:
    """Remembers how many replicas each model has needed lately, so that it scales down late.

    A new one assumes that each model has just needed as many as it has.
    """

    def __init__(self) -> None:
        self._needs: dict[int, deque[tuple[float, int]]] = {}
        self._fixed: set[int] | None = None
        """Models with load that cannot scale, and so are worth no query. None after a change."""

    def forget_settings(self) -> None:
        self._fixed = None

    def scale(self, loads: Loads, now: float) -> None:
        if self._fixed is not None and loads.keys() <= self._fixed and not self._needs:
            return
        above_least = Q(target_replicas__gt=F("min_replicas")) & Q(target_replicas__gt=1)
        rows = DeployedModel.objects.filter(
            Q(pk__in=loads) | above_least,
            state=DeployedModel.State.SERVING,
            max_replicas__gt=F("min_replicas"),
        ).only("state", "target_replicas", *DeployedModel.SCALING)
        self._needs = {
            row.pk: self._needs.get(row.pk) or deque([(now, row.target_replicas)]) for row in rows
        }
        self._fixed = loads.keys() - self._needs.keys()
        for row in rows:
            needs = self._needs[row.pk]
            needs.append((now, scaling.needed(loads.get(row.pk, Load()), row.metric_targets)))
            while now - needs[0][0] > scaling.SETTLE_S:
                needs.popleft()
            settle_s = min(scaling.SETTLE_S, row.idle_s) if row.sleeps else scaling.SETTLE_S
            if (target := row.bounded(scaling.target(needs, now, settle_s))) != row.target_replicas:
                _set_target(row.pk, target)


def _set_target(deployed_pk: int, target: int) -> None:
    with revisions.change():
        if deployed := DeployedModel.objects.filter(pk=deployed_pk).first():
            before, deployed.target_replicas = deployed.target_replicas, target
            deployed.save()
            audit.record(
                "Autoscale",
                deployed.endpoint.name,
                deployedModelId=deployed.deployed_model_id,
                replicas=deployed.target_replicas,
                before=before,
            )
