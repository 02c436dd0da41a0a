"""Batch prediction jobs, and the shards of their input."""

from django.db import models

from endpoints.models.base import Resource
from endpoints.models.catalogue import Version
from endpoints.models.fields import ExactJSONField, MessageField
from endpoints.models.fleet import Worker
from endpoints.names import new_id


class BatchJob(Resource):
    class State(models.TextChoices):
        PENDING = "PENDING"
        RUNNING = "RUNNING"
        SUCCEEDED = "SUCCEEDED"
        FAILED = "FAILED"
        CANCELLED = "CANCELLED"

    ACTIVE = (State.PENDING, State.RUNNING)

    job_id = models.CharField(unique=True, max_length=19, default=new_id)
    display_name = models.CharField(max_length=128)
    labels = models.JSONField(default=dict)
    version = models.ForeignKey(Version, models.SET_NULL, related_name="batch_jobs", null=True)
    request = ExactJSONField()
    """The rest of what was asked for, in Vertex's spelling, with the version that it came to."""
    output_directory = models.TextField()

    state = models.CharField(max_length=16, choices=State, default=State.PENDING, db_index=True)
    error_code = models.PositiveSmallIntegerField(null=True)
    error_message = MessageField(blank=True)
    start_time = models.DateTimeField(null=True)
    end_time = models.DateTimeField(null=True)

    @property
    def name(self) -> str:
        return f"{self.parent}/batchPredictionJobs/{self.job_id}"


class Shard(models.Model):
    """A job starts with one that has no piece, whose work is to cut the input into the others."""

    job = models.ForeignKey(BatchJob, models.CASCADE, related_name="shards")
    piece = ExactJSONField(null=True)
    worker = models.ForeignKey(Worker, models.SET_NULL, related_name="shards", null=True)
    attempts = models.PositiveIntegerField(default=0)
    done = models.BooleanField(default=False)
    succeeded = models.PositiveBigIntegerField(default=0)
    failed = models.PositiveBigIntegerField(default=0)
