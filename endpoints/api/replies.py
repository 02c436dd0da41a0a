"""What the API answers with: Vertex's resources, and Roost's additions to them."""

import base64
from typing import Any

from endpoints.api.batch_requests import FORMATS
from endpoints.models import (
    AuditRecord,
    BatchJob,
    DeployedModel,
    Endpoint,
    Key,
    LoggedRequest,
    LogLine,
    Member,
    Operation,
    Rollout,
    Version,
)
from endpoints.policies.placement import State
from endpoints.policies.rollouts import Verdict
from endpoints.resources import describe_deployed_model, describe_endpoint, timestamp
from endpoints.services import rollouts
from endpoints.services.deployments import Serving, serving_on

Json = dict[str, Any]
Kind = Operation.Kind

VERSION_PREFETCH = ("aliases", "deployed_models__endpoint")


def show_version(version: Version, numbered: bool = False) -> Json:
    model = version.model
    deployed_models = [
        {"endpoint": deployed.endpoint.name, "deployedModelId": deployed.deployed_model_id}
        for deployed in version.deployed_models.all()
        if deployed.state == DeployedModel.State.SERVING
    ]
    return {
        "name": version.name if numbered else model.name,
        "displayName": model.display_name,
        "description": model.description,
        "createTime": timestamp(model.create_time),
        "updateTime": timestamp(model.update_time),
        "versionId": str(version.number),
        "versionAliases": sorted(alias.name for alias in version.aliases.all()),
        "versionDescription": version.description,
        "versionCreateTime": timestamp(version.create_time),
        "versionUpdateTime": timestamp(version.update_time),
        "labels": version.labels,
        "etag": version.etag,
        "artifactUri": version.artifact_uri,
        "containerSpec": version.container_spec,
        **({"explanationSpec": version.explanation_spec} if version.explanation_spec else {}),
        "deployedModels": deployed_models,
        # Without this, Google's SDK drops the replica counts of a deploy.
        "supportedDeploymentResourcesTypes": ["DEDICATED_RESOURCES"],
        "supportedInputStorageFormats": FORMATS,
        "supportedOutputStorageFormats": FORMATS,
        "artifactDigest": f"sha256:{version.artifact_id}",
        "runtime": version.runtime,
        "environment": version.environment,
        "examples": version.example_counts,
        "signature": version.signature,
        "compiled": version.is_compiled,
        "noPlanReason": version.no_plan_reason,
    }


def show_endpoints(endpoints: list[Endpoint]) -> list[Json]:
    return list(map(show_endpoint, endpoints, serving_on(endpoints)))


def show_endpoint(endpoint: Endpoint, serving: list[Serving]) -> Json:
    return describe_endpoint(endpoint) | {
        "deployedModels": [_show_deployed_model(*each) for each in serving],
        "public": endpoint.public,
        "rateLimit": endpoint.rate_limit,
        "stickyHeader": endpoint.sticky_header,
        "follows": endpoint.follows,
        "requestLogDays": endpoint.log_days,
    }


def _show_deployed_model(deployed: DeployedModel, replicas: list[Any]) -> Json:
    failures = (_cause(replica.failure) for replica in replicas if replica.failure)
    shown = describe_deployed_model(deployed)
    if deployed.sleeps:  # Only v1beta1 has it, so it is no part of an operation's result.
        shown["dedicatedResources"]["scaleToZeroSpec"] = {
            "minScaleupPeriod": f"{deployed.least_awake_s}s",
            "idleScaledownPeriod": f"{deployed.idle_s}s",
        }
    is_cramped = any(replica.state == State.CRAMPED for replica in replicas)
    cramped = "A replica waits for memory to be free on its worker." if is_cramped else ""
    return shown | {
        "status": {
            "availableReplicaCount": sum(replica.state == State.READY for replica in replicas),
            "message": deployed.shortfall or cramped or next(failures, ""),
        },
        "explanations": {k: v for k, v in deployed.explanations.items() if k != "spec"},
        "memoryLimitMb": deployed.memory_limit_mb,
        "replicas": [
            {
                "id": str(replica.pk),
                "worker": replica.worker__name,
                "ready": replica.state == State.READY,
                "state": replica.state,
                "memoryMb": replica.memory_mb,
                "pid": replica.pid,
                "restarts": replica.restarts,
                "lastFailure": _cause(replica.failure),
            }
            for replica in replicas
        ],
    }


def _cause(failure: str) -> str:
    """A caller key can see an endpoint, so the traceback stays in the logs."""
    return failure.partition("\n")[0]


def show_operation(operation: Operation) -> Json:
    package = f"type.googleapis.com/google.cloud.aiplatform.{operation.api_version}"
    deletes = operation.kind.startswith("Delete")
    times = {
        "createTime": timestamp(operation.create_time),
        "updateTime": timestamp(operation.update_time),
    }
    metadata_type = f"{package}.{'Delete' if deletes else operation.kind}OperationMetadata"
    shown: Json = {
        "name": operation.name,
        "done": operation.done,
        "metadata": {"@type": metadata_type, "genericMetadata": times},
    }
    if operation.error_code is not None:
        shown["error"] = {"code": operation.error_code, "message": operation.error_message}
    elif operation.done:
        result = (
            "Endpoint" if operation.kind == Kind.CREATE_ENDPOINT else f"{operation.kind}Response"
        )
        empty = "type.googleapis.com/google.protobuf.Empty"
        shown["response"] = {"@type": empty if deletes else f"{package}.{result}"}
        shown["response"] |= operation.response
    return shown


def show_batch_job(job: BatchJob) -> Json:
    shards = [shard for shard in job.shards.all() if shard.piece is not None]
    # What a shard that was stopped had counted is in no file.
    counted = [shard for shard in shards if shard.done or job.state in BatchJob.ACTIVE]
    times = {
        f"{name}Time": getattr(job, f"{name}_time") for name in ("create", "update", "start", "end")
    }
    shown: Json = job.request | {
        "name": job.name,
        "displayName": job.display_name,
        "labels": job.labels,
        "state": f"JOB_STATE_{job.state}",
        "outputInfo": {"gcsOutputDirectory": job.output_directory},
        "completionStats": {
            "successfulCount": str(sum(shard.succeeded for shard in counted)),
            "failedCount": str(sum(shard.failed for shard in counted)),
            "incompleteCount": "0" if job.state == BatchJob.State.SUCCEEDED else "-1",
        },
        "shards": len(shards),
        "doneShards": sum(shard.done for shard in shards),
        **{name: timestamp(moment) for name, moment in times.items() if moment},
    }
    if job.error_code is not None:
        shown["error"] = {"code": job.error_code, "message": job.error_message}
    return shown


def show_key(key: Key) -> Json:
    return {
        "name": key.name,
        "role": key.role,
        "project": key.project,
        "endpoints": key.endpoints,
        "rateLimit": key.rate_limit,
        "createTime": timestamp(key.create_time),
    }


def show_user(member: Member) -> Json:
    return {
        "name": member.user.username,
        "role": member.role,
        "project": member.project,
        "endpoints": member.endpoints,
        "createTime": timestamp(member.user.date_joined),
    }


def show_log_line(line: LogLine) -> Json:
    return {
        "id": str(line.pk),
        "time": timestamp(line.time),
        "deployedModelId": line.deployed_model_id,
        "replicaId": str(line.replica_id),
        "text": line.text,
    }


def show_rollout(rollout: Rollout) -> Json:
    is_running = rollout.state == Rollout.State.RUNNING
    this_step = [rollouts.step_so_far(rollout, Verdict.WAIT)] if is_running else []
    return {
        "name": rollout.name,
        "state": rollout.state,
        "reason": rollout.reason,
        "current": {"deployedModelId": rollout.current_id, "model": rollout.current_version},
        "candidate": {"deployedModelId": rollout.candidate_id, "model": rollout.candidate_version},
        "rules": rollout.asked_rules,
        "steps": rollout.evidence + this_step,
        "operation": rollout.operation.name if rollout.operation else "",
        "createTime": timestamp(rollout.create_time),
        "updateTime": timestamp(rollout.update_time),
    }


def show_worker(worker: Any) -> Json:
    """One of `fleet.workers_in_use`."""
    states = {
        "stopped": not worker.door,
        "silent": not worker.is_live,
        "stopping": worker.leaving,
        "draining": worker.drained and worker.placed,
        "drained": worker.drained,
        "starting": not worker.warm,
    }
    return {
        "name": worker.name,
        "state": next((state for state, holds in states.items() if holds), "ready"),
        "message": worker.shortfall or "",
        "cores": worker.cores,
        "memoryMb": worker.memory_mb,
        "usedMemoryMb": worker.used_mb,
        "replicas": worker.placed,
        "awakeReplicas": worker.awake,
        "seenTime": timestamp(worker.seen_time),
    }


def show_logged_request(entry: LoggedRequest) -> Json:
    return {
        "id": str(entry.pk),
        "time": timestamp(entry.time),
        "deployedModelId": entry.deployed_model_id,
        "verb": entry.verb,
        "headers": entry.headers,
        "request": base64.b64encode(entry.request).decode(),
        "status": entry.status,
        "seconds": entry.seconds,
        "replyType": entry.reply_type,
        "reply": base64.b64encode(entry.reply).decode(),
    }


def show_audit_record(record: AuditRecord) -> Json:
    fields = {name: getattr(record, name) for name in ("actor", "action", "subject", "detail")}
    return {"id": str(record.pk), "time": timestamp(record.time), **fields}
