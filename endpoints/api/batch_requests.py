"""The body that creates a batch prediction job."""

from typing import Any

from rest_framework import serializers

from endpoints.api.messages import Stored
from endpoints.api.requests import OUTPUT_ONLY, Labels, MachineSpec, uri

FORMATS = ["jsonl", "csv", "parquet"]
MAX_URIS = 1000


def _names() -> serializers.ListField:
    return serializers.ListField(child=serializers.CharField(trim_whitespace=False), required=False)


class GcsSource(Stored):
    uris = serializers.ListField(child=uri(), min_length=1, max_length=MAX_URIS)


class InputConfig(Stored):
    instances_format = serializers.ChoiceField(FORMATS)
    gcs_source = GcsSource()


class GcsDestination(Stored):
    output_uri_prefix = uri()


class OutputConfig(Stored):
    predictions_format = serializers.ChoiceField(FORMATS, default="jsonl")
    gcs_destination = GcsDestination()


class InstanceConfig(Stored):
    instance_type = serializers.ChoiceField(["", "object", "array"], required=False)
    key_field = serializers.CharField(required=False, allow_blank=True, trim_whitespace=False)
    included_fields = _names()
    excluded_fields = _names()

    def validate(self, config: dict[str, Any]) -> dict[str, Any]:
        if "includedFields" in config and "excludedFields" in config:
            raise serializers.ValidationError("Give includedFields or excludedFields, not both.")
        return config


class Machine(Stored, MachineSpec):
    pass


class Resources(Stored):
    ignored = "starting_replica_count spot"
    machine_spec = Machine(required=False)
    max_replica_count = serializers.IntegerField(min_value=0, max_value=2**31 - 1, required=False)


class Tuning(Stored):
    batch_size = serializers.IntegerField(min_value=0, max_value=1_000_000, required=False)


class BatchJob(Stored):
    ignored = f"""
        {OUTPUT_ONLY} state error output_info completion_stats start_time end_time
        model_version_id service_account disable_container_logging
    """
    display_name = serializers.CharField(max_length=128)
    labels = Labels(required=False)
    model = serializers.CharField()
    input_config = InputConfig()
    output_config = OutputConfig()
    instance_config = InstanceConfig(required=False)
    model_parameters = serializers.JSONField(required=False)
    dedicated_resources = Resources(required=False)
    manual_batch_tuning_parameters = Tuning(required=False)
    generate_explanation = serializers.BooleanField(required=False)
    explanation_spec = serializers.DictField(required=False)

    def validate(self, job: dict[str, Any]) -> dict[str, Any]:
        read, written = (
            job["inputConfig"]["instancesFormat"],
            job["outputConfig"]["predictionsFormat"],
        )
        if written != "jsonl" and (written != read or "generateExplanation" in job):
            problem = (
                "predictionsFormat must be jsonl or, without explanations, the input's format."
            )
            raise serializers.ValidationError({"outputConfig": problem})
        return job
