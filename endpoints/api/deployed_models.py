"""From a deployed model, as a request gives it, to the values of its row."""

import re
from collections.abc import Iterable
from typing import Any

from endpoints.api.messages import camel_case
from endpoints.errors import invalid
from endpoints.policies import scaling

_AS_GIVEN = ("display_name", "machine_type", "memory_limit_mb", "explanation_spec")
_MUTABLE = {
    "min_replica_count": ["min_replicas"],
    "max_replica_count": ["max_replicas"],
    "autoscaling_metric_specs": ["metric_targets"],
    "scale_to_zero_spec": ["idle_s", "least_awake_s"],
    "scale_to_zero_spec.idle_scaledown_period": ["idle_s"],
    "scale_to_zero_spec.min_scaleup_period": ["least_awake_s"],
}


def values_of(fields: dict[str, Any]) -> dict[str, Any]:
    """Only what was given, since a rollout's candidate inherits the rest."""
    given = {name: fields.get(name) for name in (*_AS_GIVEN, "disable_explanations")}
    given["deployed_model_id"] = fields.get("id")
    values = {name: value for name, value in given.items() if value}
    if "min_replica_count" in fields:
        values |= _scaling(fields) | {"target_replicas": fields.get("initial_replica_count", 0)}
    return values


def mutation_of(fields: dict[str, Any], mask: Iterable[str]) -> dict[str, Any]:
    asked = _scaling(fields)
    values: dict[str, Any] = {}
    for path in mask:
        found = re.fullmatch(r"(?:dedicated|automatic)_resources(?:\.(.+))?", path)
        if not found or (found[1] and found[1] not in _MUTABLE):
            raise invalid(f"updateMask: only scaling can change, not {camel_case(path)}.")
        values |= {name: asked[name] for name in _MUTABLE.get(found[1], asked)}
    return values


def _scaling(fields: dict[str, Any]) -> dict[str, Any]:
    least = fields.get("min_replica_count", 1)
    return {
        "min_replicas": least,
        "max_replicas": fields.get("max_replica_count") or max(1, least),
        "idle_s": fields.get("idle_s", scaling.DEFAULT_IDLE_S),
        "least_awake_s": fields.get("least_awake_s", 0),
        "metric_targets": {
            name: spec["target"] or scaling.DEFAULT_TARGETS[name]
            for spec in fields.get("autoscaling_metric_specs", [])
            if (name := spec["metric_name"]) != scaling.DUTY_CYCLE
        },
    }
