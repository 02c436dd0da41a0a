"""The request bodies of the API."""

import re
from typing import Any

from rest_framework import serializers

from endpoints import artifacts, containers, names
from endpoints.api.container_spec import ContainerSpec
from endpoints.api.messages import Message, Seconds, pattern
from endpoints.policies import scaling
from endpoints.policies.access import ROLES
from endpoints.policies.placement import MAX_REPLICAS

MAX_LABELS = 64
MAX_TIMEOUT_S = 3600
MAX_PERIOD_S = 30 * 24 * 3600

OUTPUT_ONLY = "name etag create_time update_time satisfies_pzi satisfies_pzs"


def _id(**options: Any) -> serializers.RegexField:
    rule = (
        "An id is up to 63 letters, digits, '_', '.' or '-', and starts with neither of the last."
    )
    return pattern(names.ID, rule, **options)


def _deployed_model_id(**options: Any) -> serializers.RegexField:
    return pattern(r"[1-9][0-9]{0,18}", "An id is a whole number above zero.", **options)


def _aliases(prefix: str = "", **options: Any) -> serializers.ListField:
    rule = "An alias is a letter, then up to 127 letters, digits, '_', '.' or '-'."
    return serializers.ListField(
        child=pattern(prefix + names.ALIAS, rule), max_length=64, **options
    )


def uri(**options: Any) -> serializers.RegexField:
    schemes = ", ".join(f"{scheme}://" for scheme in artifacts.SCHEMES)
    rule = f"It must start with one of {schemes}, and hold no '::'."  # fsspec chains URLs by that.
    return pattern(
        rf"({'|'.join(artifacts.SCHEMES)})://(?!.*::).+", rule, max_length=2048, **options
    )


def _description() -> serializers.CharField:
    return serializers.CharField(max_length=10_000, required=False, allow_blank=True)


def _split(**options: Any) -> serializers.DictField:
    percent = serializers.IntegerField(min_value=0, max_value=100)
    return serializers.DictField(child=percent, **options)


def _replica_count() -> serializers.IntegerField:
    return serializers.IntegerField(min_value=0, max_value=MAX_REPLICAS, default=0)


def _rate_limit(**options: Any) -> serializers.IntegerField:
    return serializers.IntegerField(min_value=0, max_value=10**9, **options)


class Labels(serializers.DictField):
    child = serializers.CharField(allow_blank=True)

    def to_internal_value(self, data: Any) -> dict[str, str]:
        labels: dict[str, str] = super().to_internal_value(data)
        if len(labels) > MAX_LABELS:
            raise serializers.ValidationError(f"There may be at most {MAX_LABELS} labels.")
        for key, value in labels.items():
            pair = f"{key}={value}"
            if pair != pair.lower() or not re.fullmatch(r"[^\W\d_][\w-]{0,63}=[\w-]{0,64}", pair):
                raise serializers.ValidationError(
                    f"{pair[:140]!r}: keys and values are up to 64 small letters, digits, '_' or "
                    "'-', and a key starts with a letter."
                )
        return labels


class Model(Message):
    ignored = f"""
        {OUTPUT_ONLY} version_id version_create_time version_update_time deployed_models
        supported_deployment_resources_types predict_schemata metadata_schema_uri
        supported_input_storage_formats supported_output_storage_formats
        artifact_digest runtime environment examples compiled no_plan_reason
    """
    display_name = serializers.CharField(max_length=128)
    description = _description()
    version_description = _description()
    version_aliases = _aliases(required=False)
    labels = Labels(required=False)
    artifact_uri = uri(required=False)
    examples_uri = uri(required=False)
    signature = serializers.DictField(required=False)
    container_spec = ContainerSpec(required=False)
    explanation_spec = serializers.DictField(required=False)


class UploadModel(Message):
    ignored = "parent service_account"
    model = Model()
    model_id = _id(required=False, allow_blank=True)
    parent_model = serializers.CharField(required=False, allow_blank=True)

    def validate_model(self, model: dict[str, Any]) -> dict[str, Any]:
        has_server = containers.has_server(model.get("container_spec", {}))
        if not (has_server or "artifact_uri" in model):
            raise serializers.ValidationError({"artifact_uri": "This field is required."})
        if has_server and (model.get("examples_uri") or model.get("signature")):
            raise serializers.ValidationError(
                "A server of your own takes no examples or signature."
            )
        return model


class MergeVersionAliases(Message):
    ignored = "name"
    version_aliases = _aliases(prefix="-?")


class ClientConnectionConfig(Message):
    inference_timeout = Seconds(
        min_value=1, max_value=MAX_TIMEOUT_S, source="timeout_s", required=False
    )


class LoggingConfig(Message):
    ignored = "request_response_logging_schema_version"
    reasons = {"bigquery_destination": "Roost keeps the log itself: leave it out."}
    enabled = serializers.BooleanField(required=False)
    sampling_rate = serializers.FloatField(min_value=0, max_value=1, required=False)

    def validate(self, given: dict[str, Any]) -> dict[str, float]:
        return {"log_rate": (given.get("sampling_rate") or 1) if given.get("enabled") else 0}


class Endpoint(Message):
    ignored = f"{OUTPUT_ONLY} deployed_models dedicated_endpoint_enabled dedicated_endpoint_dns"
    display_name = serializers.CharField(max_length=128)
    description = _description()
    labels = Labels(required=False)
    traffic_split = _split(required=False)
    client_connection_config = ClientConnectionConfig(source="*", required=False)
    predict_request_response_logging_config = LoggingConfig(source="*", required=False)
    public = serializers.BooleanField(required=False)
    request_log_days = serializers.IntegerField(
        min_value=1, max_value=3650, source="log_days", required=False
    )
    rate_limit = _rate_limit(required=False)
    sticky_header = pattern(
        r"[\w-]{1,128}", "It is a header's name.", required=False, allow_blank=True
    )
    follows = serializers.CharField(max_length=400, required=False, allow_blank=True)


class Place(Message):
    project = _id(required=False)
    location = _id(required=False)


class EndpointId(Message):
    endpoint_id = _id()


class MachineSpec(Message):
    reasons = dict.fromkeys(
        ["accelerator_type", "accelerator_count"], "No worker has an accelerator."
    )
    machine_type = serializers.CharField(max_length=63, required=False, allow_blank=True)


class ReplicaCounts(Message):
    min_replica_count = _replica_count()
    max_replica_count = _replica_count()


class MetricSpec(Message):
    ignored = "monitored_resource_labels"
    metric_name = serializers.ChoiceField(
        [*scaling.DEFAULT_TARGETS, scaling.DUTY_CYCLE],
        error_messages={"invalid_choice": f"It is one of {', '.join(scaling.DEFAULT_TARGETS)}."},
    )
    target = serializers.IntegerField(min_value=0, max_value=10**9, default=0)


class ScaleToZeroSpec(Message):
    min_scaleup_period = Seconds(
        min_value=0, max_value=MAX_PERIOD_S, source="least_awake_s", required=False
    )
    idle_scaledown_period = Seconds(
        min_value=1, max_value=MAX_PERIOD_S, source="idle_s", required=False
    )


class DedicatedResources(ReplicaCounts):
    ignored = "required_replica_count spot"
    machine_spec = MachineSpec(source="*", required=False)
    initial_replica_count = _replica_count()
    autoscaling_metric_specs = serializers.ListField(child=MetricSpec(), max_length=8, default=list)
    scale_to_zero_spec = ScaleToZeroSpec(source="*", required=False)


def _share(**options: Any) -> serializers.FloatField:
    return serializers.FloatField(min_value=0, max_value=1, required=False, **options)


class RolloutRules(Message):
    steps = serializers.ListField(
        child=serializers.IntegerField(min_value=0, max_value=99),
        min_length=1,
        max_length=20,
        required=False,
    )
    step_seconds = serializers.IntegerField(min_value=0, max_value=MAX_PERIOD_S, required=False)
    step_timeout_seconds = serializers.IntegerField(
        min_value=1, max_value=MAX_PERIOD_S, required=False
    )
    min_samples = serializers.IntegerField(min_value=0, max_value=10**9, required=False)
    max_difference = _share()
    max_error_rate = _share()
    max_latency_ratio = serializers.FloatField(min_value=1, max_value=10**6, required=False)
    mirror_rate = serializers.IntegerField(min_value=0, max_value=10**6, required=False)
    shadow = serializers.BooleanField(required=False)
    undeploy_current = serializers.BooleanField(required=False)

    def validate_steps(self, steps: list[int]) -> list[int]:
        if steps != sorted(set(steps)):
            raise serializers.ValidationError("Each must be larger than the one before.")
        return steps


class RolloutOptions(Message):
    ignored = """
        revision_number max_surge_replicas max_surge_percentage max_unavailable_replicas
        max_unavailable_percentage
    """
    previous_deployed_model = _deployed_model_id()
    rules = RolloutRules(default=dict)


class DeployedModel(Message):
    ignored = """
        create_time model_version_id status service_account explanations
        disable_container_logging enable_container_logging enable_access_logging
    """
    id = _deployed_model_id(required=False)
    model = serializers.CharField()
    display_name = serializers.CharField(max_length=128, required=False, allow_blank=True)
    dedicated_resources = DedicatedResources(source="*", required=False)
    memory_limit_mb = serializers.IntegerField(min_value=1, max_value=2**30, required=False)
    explanation_spec = serializers.DictField(required=False)
    disable_explanations = serializers.BooleanField(required=False)
    automatic_resources = ReplicaCounts(source="*", required=False)
    rollout_options = RolloutOptions(required=False)


class DeployModel(Message):
    ignored = "endpoint"
    deployed_model = DeployedModel()
    traffic_split = _split(default=dict)


class StartRollout(Message):
    deployed_model = DeployedModel()
    replaces = _deployed_model_id(required=False, allow_blank=True)
    rules = RolloutRules(default=dict)


class MutatedModel(DeployedModel):
    id = _deployed_model_id()
    model = serializers.CharField(required=False)


class MutateDeployedModel(Message):
    ignored = "endpoint"
    deployed_model = MutatedModel()
    update_mask = serializers.JSONField(default=None)


class UndeployModel(Message):
    ignored = "endpoint"
    deployed_model_id = serializers.CharField(max_length=19)
    traffic_split = _split(default=dict)


class Logs(Message):
    after = serializers.IntegerField(min_value=0, max_value=2**62, required=False, source="pk__gt")
    deployed_model_id = serializers.CharField(max_length=19, required=False)


class WaitOperation(Message):
    ignored = "name"
    timeout = Seconds(min_value=0, default=MAX_TIMEOUT_S)


class Scoped(Message):
    role = serializers.ChoiceField(ROLES)
    project = _id(required=False, allow_blank=True)
    endpoints = serializers.ListField(child=_id(), max_length=1000, required=False)


class SetPassword(Message):
    password = serializers.CharField(max_length=1000, trim_whitespace=False)


class CreateUser(Scoped, SetPassword):
    name = pattern(r"[\w.@+-]{1,150}", "A name is up to 150 letters, digits and any of '_.@+-'.")


class CreateKey(Scoped):
    name = _id()
    rate_limit = _rate_limit(required=False)


class UpdateKey(Message):
    rate_limit = _rate_limit()


class Bucket(Message):
    ignored = "location storage_class iam_configuration"
    name = _id()


class ListObjects(Message):
    ignored = "projection pretty_print fields alt user_project versions"
    prefix = serializers.CharField(default="", allow_blank=True, trim_whitespace=False)
    delimiter = serializers.CharField(default="", allow_blank=True, trim_whitespace=False)
    page_token = serializers.CharField(default="", allow_blank=True, trim_whitespace=False)
    max_results = serializers.IntegerField(min_value=1, default=1000)

    def validate_max_results(self, count: int) -> int:
        return min(count, 1000)
