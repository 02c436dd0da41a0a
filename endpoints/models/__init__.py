"""The tables. They are the truth: a message only makes something happen sooner."""

from endpoints.models.batches import BatchJob, Shard
from endpoints.models.catalogue import Alias, Artifact, Model, Version
from endpoints.models.fleet import Gateway, Lease, LogLine, Replica, Revision, Worker
from endpoints.models.keys import Key
from endpoints.models.operations import Operation
from endpoints.models.serving import DeployedModel, Endpoint

__all__ = [
    "Alias",
    "Artifact",
    "BatchJob",
    "DeployedModel",
    "Endpoint",
    "Gateway",
    "Key",
    "Lease",
    "LogLine",
    "Model",
    "Operation",
    "Replica",
    "Revision",
    "Shard",
    "Version",
    "Worker",
]
