"""The tables. They are the truth: a message only makes something happen sooner."""

from endpoints.models.base import Revision
from endpoints.models.batches import BatchJob, Shard
from endpoints.models.catalogue import Alias, Artifact, Model, Version
from endpoints.models.fleet import Control, Gateway, Lease, LogLine, Replica, Worker
from endpoints.models.keys import Key, Member, Secret, SignInAttempt, SignInLink
from endpoints.models.operations import Operation
from endpoints.models.records import AuditRecord, LoggedRequest, Report, Sample, Total
from endpoints.models.rollouts import Rollout
from endpoints.models.serving import DeployedModel, Endpoint

__all__ = [
    "Alias",
    "Artifact",
    "AuditRecord",
    "BatchJob",
    "Control",
    "DeployedModel",
    "Endpoint",
    "Gateway",
    "Key",
    "Lease",
    "LogLine",
    "LoggedRequest",
    "Member",
    "Model",
    "Operation",
    "Replica",
    "Report",
    "Revision",
    "Rollout",
    "Sample",
    "Secret",
    "Shard",
    "SignInAttempt",
    "SignInLink",
    "Total",
    "Version",
    "Worker",
]
