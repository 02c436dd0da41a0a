"""Endpoints, and the versions that are deployed on them."""

from typing import Any

from django.db import models

from endpoints.models.base import CURRENT_REVISION, Followed, Resource, Timestamped
from endpoints.models.catalogue import Version
from endpoints.models.fields import ExactJSONField
from endpoints.policies.scaling import DEFAULT_IDLE_S


class Endpoint(Resource, Followed):
    endpoint_id = models.CharField(max_length=63)
    display_name = models.CharField(max_length=128)
    description = models.TextField(blank=True)
    labels = models.JSONField(default=dict)
    traffic_split = ExactJSONField(default=dict)
    previous_split = ExactJSONField(default=dict)
    """What an undo goes back to."""
    sticky_header = models.CharField(max_length=128, blank=True)
    public = models.BooleanField(default=False)
    timeout_s = models.PositiveIntegerField(default=60)
    rate_limit = models.PositiveIntegerField(default=0)
    log_rate = models.FloatField(default=0)
    """The share of its requests that are logged."""
    log_days = models.PositiveIntegerField(default=7)
    follows = models.CharField(max_length=400, blank=True)
    """A model's alias. Each version that it comes to name is rolled out."""
    followed = models.ForeignKey(Version, models.SET_NULL, related_name="+", null=True)
    """The last version that was, so that one which was rolled back is not tried for ever."""
    lindorm = ExactJSONField(default=dict)
    """What Lindorm's `create` and `update_config` said."""
    version_states = ExactJSONField(default=dict)
    """For TF Serving's status: by number, the state, code and message of a version not deployed."""

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["project", "location", "endpoint_id"], name="endpoint_name"
            )
        ]

    @property
    def name(self) -> str:
        return f"{self.parent}/endpoints/{self.endpoint_id}"

    @classmethod
    def touch(cls, **lookups: Any) -> None:
        """Have followers read these endpoints again, after a change to what belongs to them."""
        cls.objects.filter(**lookups).update(revision=CURRENT_REVISION)

    def serving_models(self) -> "models.QuerySet[DeployedModel]":
        """Those that clients can see: neither still deploying nor on their way out."""
        return self.deployed_models.filter(state=DeployedModel.State.SERVING)

    def serving_ids(self) -> list[str]:
        return list(self.serving_models().values_list("deployed_model_id", flat=True))


class DeployedModel(Timestamped):
    class State(models.TextChoices):
        """Clients and gateways see it only while it is SERVING."""

        DEPLOYING = "deploying"
        SERVING = "serving"
        UNDEPLOYING = "undeploying"

    SCALING = ("min_replicas", "max_replicas", "metric_targets", "idle_s", "least_awake_s")

    endpoint = models.ForeignKey(Endpoint, models.PROTECT, related_name="deployed_models")
    deployed_model_id = models.CharField(max_length=19)
    version = models.ForeignKey(Version, models.PROTECT, related_name="deployed_models")
    display_name = models.CharField(max_length=128)
    state = models.CharField(max_length=16, choices=State, default=State.DEPLOYING)
    machine_type = models.CharField(max_length=63, blank=True)
    memory_limit_mb = models.PositiveIntegerField(null=True)
    explanation_spec = ExactJSONField(default=dict)
    disable_explanations = models.BooleanField(default=False)
    explanations = ExactJSONField(default=dict)
    """What its replicas settled on: the spec in force, the output and the baselines."""

    min_replicas = models.PositiveIntegerField(default=1)
    max_replicas = models.PositiveIntegerField(default=1)
    metric_targets = ExactJSONField(default=dict)
    idle_s = models.PositiveIntegerField(default=DEFAULT_IDLE_S)
    least_awake_s = models.PositiveIntegerField(default=0)
    target_replicas = models.PositiveIntegerField(default=1)
    """The autoscaler's choice. At zero there is still one replica, which is asleep."""
    shortfall = models.TextField(blank=True)
    """Why some of its replicas have no place on any worker."""

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["endpoint", "deployed_model_id"], name="deployed_model_name"
            )
        ]

    def save(self, **options: Any) -> None:
        self.target_replicas = self.bounded(self.target_replicas)
        super().save(**options)
        Endpoint.touch(pk=self.endpoint_id)

    def bounded(self, replicas: int) -> int:
        """The nearest count that its range allows."""
        return min(max(replicas, self.min_replicas, 1), self.max_replicas)

    @property
    def sleeps(self) -> bool:
        """Whether its replicas end when it is idle."""
        return self.min_replicas == 0 and self.state == self.State.SERVING
