"""The processes of an installation, and what they report."""

from django.db import models

from endpoints.models.fields import MessageField
from endpoints.models.serving import DeployedModel, Endpoint
from endpoints.policies.placement import State


class Lease(models.Model):
    """A job that only one process may do at a time."""

    name = models.CharField(primary_key=True, max_length=32)
    holder = models.CharField(max_length=255)
    seen_time = models.DateTimeField()


class Gateway(models.Model):
    name = models.CharField(unique=True, max_length=255)
    revision = models.PositiveBigIntegerField()
    """The revision whose routes and keys it serves."""
    seen_time = models.DateTimeField()


class Control(models.Model):
    name = models.CharField(unique=True, max_length=255)
    address = models.TextField()
    certificate = models.TextField(blank=True, default="")
    """The only one that gateways trust there. It is new at each start. A Unix socket has none."""
    seen_time = models.DateTimeField()


class Worker(models.Model):
    name = models.CharField(unique=True, max_length=255)
    cores = models.PositiveIntegerField()
    memory_mb = models.PositiveIntegerField(default=0)
    """What its replicas may take together."""
    door = models.TextField(blank=True)
    """Where gateways reach its replicas. Empty once it has stopped."""
    token = models.CharField(max_length=64, blank=True)
    """What gateways must know at the door. It is new at each start."""
    door_key = models.TextField(blank=True, default="")
    """A certificate and its key, which both ends of a link over TCP must hold. It is as new."""
    warm = models.BooleanField(default=False)
    """Whether its warm parent is ready to fork."""
    drained = models.BooleanField(default=False)
    """An admin has told it to take no work, until further notice."""
    leaving = models.BooleanField(default=False)
    """It has been told to stop, and waits for its replicas to move."""
    seen_time = models.DateTimeField()


class Replica(models.Model):
    """A place for a process. It outlasts the restarts and the sleep of that process."""

    deployed_model = models.ForeignKey(DeployedModel, models.CASCADE, related_name="replicas")
    worker = models.ForeignKey(Worker, models.CASCADE, related_name="replicas")
    create_time = models.DateTimeField(auto_now_add=True)
    retired_revision = models.PositiveBigIntegerField(null=True)
    """The revision that took it out of the routes. It stops once the gateways have that."""

    state = models.CharField(max_length=16, default=State.STARTING.value, db_index=True)
    pid = models.PositiveIntegerField(null=True)
    memory_mb = models.PositiveIntegerField(default=0)
    restarts = models.PositiveIntegerField(default=0)
    failure = MessageField(blank=True)
    """Why its process last ended."""


READY_REPLICAS = models.Count(
    "replicas", filter=models.Q(replicas__state=State.READY, replicas__retired_revision=None)
)
"""An annotation of deployed models: how many replicas of each take requests."""


class LogLine(models.Model):
    """It belongs to the endpoint, so that a deploy that failed leaves its output behind."""

    endpoint = models.ForeignKey(Endpoint, models.CASCADE, related_name="log_lines")
    deployed_model_id = models.CharField(max_length=19)
    replica_id = models.PositiveBigIntegerField()
    time = models.DateTimeField()
    text = models.TextField()
