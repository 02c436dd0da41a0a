"""Rows as Vertex's JSON.

Google's SDK parses an operation's result strictly, so `describe_*` give Vertex's own fields alone.
The API's `show_*` add Roost's, which clients of Google's skip.
"""

from datetime import UTC, datetime
from typing import Any

from django.conf import settings

from endpoints.models import DeployedModel, Endpoint


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def describe_endpoint(endpoint: Endpoint) -> dict[str, Any]:
    return {
        "name": endpoint.name,
        "displayName": endpoint.display_name,
        "description": endpoint.description,
        "labels": endpoint.labels,
        "trafficSplit": endpoint.traffic_split,
        "etag": endpoint.etag,
        "createTime": timestamp(endpoint.create_time),
        "updateTime": timestamp(endpoint.update_time),
        "clientConnectionConfig": {"inferenceTimeout": f"{endpoint.timeout_s}s"},
        "predictRequestResponseLoggingConfig": {
            "enabled": bool(endpoint.log_rate),
            "samplingRate": endpoint.log_rate,
        },
        # Told anything else, Google's SDK sends raw predictions, and the key, to Google.
        "dedicatedEndpointEnabled": True,
        "dedicatedEndpointDns": settings.HTTPS_ADDRESS,
    }


def describe_deployed_model(deployed: DeployedModel) -> dict[str, Any]:
    return {
        "id": deployed.deployed_model_id,
        "model": deployed.version.model.name,
        "modelVersionId": str(deployed.version.number),
        "displayName": deployed.display_name,
        "createTime": timestamp(deployed.create_time),
        "dedicatedResources": {
            "machineSpec": {"machineType": deployed.machine_type},
            "minReplicaCount": deployed.min_replicas,
            "maxReplicaCount": deployed.max_replicas,
            "autoscalingMetricSpecs": [
                {"metricName": name, "target": target}
                for name, target in deployed.metric_targets.items()
            ],
        },
        "disableExplanations": deployed.disable_explanations,
        **({"explanationSpec": spec} if (spec := deployed.explanations.get("spec")) else {}),
    }
