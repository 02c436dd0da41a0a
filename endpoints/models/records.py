"""What happened: load, requests and changes. Each of these tables has a bound."""

from django.db import models

from endpoints.models.fields import ExactJSONField
from endpoints.models.serving import Endpoint


class Report(models.Model):
    """What one gateway or worker has seen since its last. It is soon folded into the next two."""

    source = models.CharField(max_length=300)
    time = models.DateTimeField(db_index=True)
    span_s = models.FloatField()
    loads = ExactJSONField()
    """By deployed model."""


class Total(models.Model):
    """All the load that a deployed model has had."""

    deployed_pk = models.PositiveBigIntegerField(primary_key=True)
    load = ExactJSONField()


class Sample(models.Model):
    """A deployed model's load during one period. It outlasts the deployed model."""

    endpoint = models.ForeignKey(Endpoint, models.CASCADE, related_name="samples")
    deployed_model_id = models.CharField(max_length=19)
    version = models.CharField(max_length=100)
    period_s = models.PositiveIntegerField()
    time = models.DateTimeField()
    load = ExactJSONField()
    replicas = models.PositiveIntegerField()

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["period_s", "time", "endpoint", "deployed_model_id"], name="sample_name"
            )
        ]


class LoggedRequest(models.Model):
    endpoint = models.ForeignKey(Endpoint, models.CASCADE, related_name="requests")
    deployed_model_id = models.CharField(max_length=19)
    time = models.DateTimeField()
    seconds = models.FloatField()
    status = models.PositiveSmallIntegerField()
    verb = models.CharField(max_length=64)
    headers = ExactJSONField()
    """Those that the replica was told of."""
    request = models.BinaryField()
    reply_type = models.CharField(max_length=256)
    reply = models.BinaryField()
    size = models.PositiveIntegerField()


class AuditRecord(models.Model):
    time = models.DateTimeField(auto_now_add=True, db_index=True)
    actor = models.CharField(max_length=200)
    action = models.CharField(max_length=64)
    subject = models.CharField(max_length=400, db_index=True)
    detail = ExactJSONField(default=dict)
