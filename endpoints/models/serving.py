"""Endpoints, and the versions that are deployed on them."""

from django.db import models

from endpoints.models.base import Resource, Timestamped
from endpoints.models.catalogue import Version


class Endpoint(Resource):
    endpoint_id = models.CharField(max_length=63)
    display_name = models.CharField(max_length=128)
    description = models.TextField(blank=True)
    labels = models.JSONField(default=dict)
    traffic_split = models.JSONField(default=dict)
    public = models.BooleanField(default=False)
    timeout_s = models.PositiveIntegerField(default=60)
    version_states = models.JSONField(default=dict)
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

    def serving_ids(self) -> list[str]:
        serving = self.deployed_models.filter(state=DeployedModel.State.SERVING)
        return list(serving.values_list("deployed_model_id", flat=True))


class DeployedModel(Timestamped):
    class State(models.TextChoices):
        """Clients and gateways see it only while it is SERVING."""

        DEPLOYING = "deploying"
        SERVING = "serving"
        UNDEPLOYING = "undeploying"

    endpoint = models.ForeignKey(Endpoint, models.PROTECT, related_name="deployed_models")
    deployed_model_id = models.CharField(max_length=19)
    version = models.ForeignKey(Version, models.PROTECT, related_name="deployed_models")
    display_name = models.CharField(max_length=128)
    state = models.CharField(max_length=16, choices=State, default=State.DEPLOYING)
    machine_type = models.CharField(max_length=63, blank=True)
    min_replicas = models.PositiveIntegerField(default=1)
    max_replicas = models.PositiveIntegerField(default=1)
    memory_limit_mb = models.PositiveIntegerField(null=True)
    explanation_spec = models.JSONField(default=dict)
    disable_explanations = models.BooleanField(default=False)
    explanations = models.JSONField(default=dict)
    """What its replicas settled on: the spec in force, the output and the baselines."""

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["endpoint", "deployed_model_id"], name="deployed_model_name"
            )
        ]

    @property
    def wanted_replicas(self) -> int:
        return 0 if self.state == self.State.UNDEPLOYING else max(1, self.min_replicas)
