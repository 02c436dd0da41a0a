"""A rollout's state and its evidence."""

from typing import Any

from django.db import models
from msgspec import convert

from endpoints.models.base import Timestamped
from endpoints.models.fields import ExactJSONField, MessageField
from endpoints.models.operations import Operation
from endpoints.models.serving import Endpoint
from endpoints.names import new_id
from endpoints.policies.rollouts import Rules


class Rollout(Timestamped):
    """A candidate that takes over a deployed model's traffic in steps, if it answers like it."""

    class State(models.TextChoices):
        DEPLOYING = "DEPLOYING"
        RUNNING = "RUNNING"
        PROMOTED = "PROMOTED"
        ROLLED_BACK = "ROLLED_BACK"

    ACTIVE = (State.DEPLOYING, State.RUNNING)

    endpoint = models.ForeignKey(Endpoint, models.CASCADE, related_name="rollouts")
    rollout_id = models.CharField(unique=True, max_length=19, default=new_id)
    operation = models.OneToOneField(Operation, models.SET_NULL, related_name="rollout", null=True)
    current_id = models.CharField(max_length=19)
    current_version = models.CharField(max_length=300)
    candidate_id = models.CharField(max_length=19)
    candidate_version = models.CharField(max_length=300)
    asked_rules = ExactJSONField()

    state = models.CharField(max_length=16, choices=State, default=State.DEPLOYING, db_index=True)
    reason = MessageField(blank=True)
    """What it waits for, or why it ended."""
    split_before = ExactJSONField(default=dict)
    step = models.PositiveIntegerField(default=0)
    step_time = models.DateTimeField(null=True)
    tally = ExactJSONField(default=dict)
    """Of this step. Gateways add to it."""
    evidence = ExactJSONField(default=list)
    """Of the steps that have ended."""

    def save(self, **options: Any) -> None:
        super().save(**options)
        Endpoint.touch(pk=self.endpoint_id)

    @property
    def name(self) -> str:
        return f"{self.endpoint.name}/rollouts/{self.rollout_id}"

    @property
    def rules(self) -> Rules:
        return convert(self.asked_rules, Rules)
