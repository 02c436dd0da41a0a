"""Models, their versions, and the files behind them."""

from django.db import models

from endpoints.models.base import Resource, Timestamped
from endpoints.models.fields import ExactJSONField, MessageField


class Artifact(models.Model):
    """An immutable folder in the store."""

    digest = models.CharField(primary_key=True, max_length=64)


class Model(Resource):
    model_id = models.CharField(max_length=63)
    display_name = models.CharField(max_length=128)
    description = models.TextField(blank=True)
    last_version = models.PositiveBigIntegerField(default=0)
    """The API never reuses a number, so a deleted version's name cannot mean other bytes."""

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["project", "location", "model_id"], name="model_name")
        ]

    @property
    def name(self) -> str:
        return f"{self.parent}/models/{self.model_id}"


class Version(Timestamped):
    """It exists only once its import has succeeded."""

    model = models.ForeignKey(Model, models.CASCADE, related_name="versions")
    number = models.PositiveBigIntegerField()
    description = models.TextField(blank=True)
    labels = models.JSONField(default=dict)
    artifact_uri = models.TextField()
    container_spec = ExactJSONField(default=dict)
    explanation_spec = ExactJSONField(default=dict)

    artifact = models.ForeignKey(Artifact, models.PROTECT, related_name="versions")
    runtime = models.CharField(max_length=32)
    source = ExactJSONField(default=dict)
    environment = ExactJSONField(default=dict)
    example_counts = ExactJSONField(default=dict)
    signature = ExactJSONField()
    """Its first method is the default."""
    plan = models.ForeignKey(Artifact, models.PROTECT, related_name="plan_of", null=True)
    no_plan_reason = MessageField(blank=True)
    is_repeatable = models.BooleanField(default=False)
    """Whether it runs none of its owner's code, so that a request may safely be run twice."""
    memory_mb = models.PositiveIntegerField(default=0)
    """What a replica was last measured to take."""

    class Meta:
        constraints = [models.UniqueConstraint(fields=["model", "number"], name="version_number")]

    @property
    def is_compiled(self) -> bool:
        """To a plan, or by its own runtime."""
        return not self.no_plan_reason

    @property
    def name(self) -> str:
        return f"{self.model.name}@{self.number}"


class Alias(models.Model):
    model = models.ForeignKey(Model, models.CASCADE, related_name="aliases")
    name = models.CharField(max_length=128)
    version = models.ForeignKey(Version, models.CASCADE, related_name="aliases")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["model", "name"], name="alias_name")]
