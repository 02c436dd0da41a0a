"""JSON Schemas. A request's comes from the class that reads it, so the two cannot drift apart."""

from typing import Any

from rest_framework import serializers

from endpoints.api import batch_requests, requests
from endpoints.api.messages import Message, Seconds, camel_case

Schema = dict[str, Any]

TEXT: Schema = {"type": "string"}
TIME: Schema = {"type": "string", "format": "date-time"}
INTEGER: Schema = {"type": "integer"}
NUMBER: Schema = {"type": "number"}
FLAG: Schema = {"type": "boolean"}
ANY: Schema = {}
OBJECT: Schema = {"type": "object"}


def record(*required: str, **properties: Schema) -> Schema:
    return {"type": "object", "properties": properties} | (
        {"required": [*required]} if required else {}
    )


def listed(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def named(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def of_message(message: Message) -> Schema:
    fields = {camel_case(name): field for name, field in message.fields.items()}
    required = (name for name, field in fields.items() if field.required)
    return record(*required, **{name: _of_field(field) for name, field in fields.items()})


def _of_field(field: Any) -> Schema:
    def limits(**attributes: str) -> Schema:
        found = {key: getattr(field, attribute) for key, attribute in attributes.items()}
        return {key: limit for key, limit in found.items() if limit is not None}

    match field:
        case Message():
            return of_message(field)
        case Seconds():
            return TEXT | {"pattern": "^[0-9.]+s$"}
        case serializers.ChoiceField():
            return {"enum": list(field.choices)}
        case serializers.CharField():
            return TEXT | limits(maxLength="max_length")
        case serializers.IntegerField():
            return INTEGER | limits(minimum="min_value", maximum="max_value")
        case serializers.FloatField():
            return NUMBER | limits(minimum="min_value", maximum="max_value")
        case serializers.BooleanField():
            return FLAG
        case serializers.ListField():
            return listed(_of_field(field.child)) | limits(
                minItems="min_length", maxItems="max_length"
            )
        case serializers.DictField():
            return OBJECT | {"additionalProperties": _of_field(field.child)}
    return ANY


def _resource(message: Message, **more: Schema) -> Schema:
    """What was given, and what the server adds."""
    given = of_message(message)["properties"]
    return record("name", **given | {"name": TEXT, "createTime": TIME, "updateTime": TIME} | more)


def components() -> dict[str, Schema]:
    status = record("code", "message", code=INTEGER, message=TEXT, status=TEXT)
    score = {"oneOf": [NUMBER, TEXT]}
    attribution = record(
        "featureAttributions",
        baselineOutputValue=score,
        instanceOutputValue=score,
        featureAttributions=OBJECT,
        outputName=TEXT,
        outputIndex=listed(INTEGER),
        outputDisplayName=TEXT,
        approximationError=NUMBER,
    )
    deployed = record(
        "id",
        "model",
        id=TEXT,
        model=TEXT,
        modelVersionId=TEXT,
        displayName=TEXT,
        dedicatedResources=OBJECT,
        status=record(availableReplicaCount=INTEGER, message=TEXT),
        explanations=OBJECT,
        replicas=listed(OBJECT),
    )
    tensor = record(
        "name",
        "shape",
        "datatype",
        name=TEXT,
        shape=listed(INTEGER),
        datatype=TEXT,
        data=ANY,
        parameters=OBJECT,
    )
    counts = record(successfulCount=TEXT, failedCount=TEXT, incompleteCount=TEXT)
    return {
        "Error": {
            "oneOf": [
                record("error", error={"oneOf": [status, TEXT]}),
                record("code", "msg", code=INTEGER, msg=TEXT, success=FLAG),  # Lindorm's.
            ]
        },
        "Model": _resource(
            requests.Model(), versionId=TEXT, etag=TEXT, runtime=TEXT, compiled=FLAG
        ),
        "Endpoint": _resource(
            requests.Endpoint(),
            etag=TEXT,
            deployedModels=listed(deployed),
            dedicatedEndpointDns=TEXT,
        ),
        "BatchPredictionJob": _resource(
            batch_requests.BatchJob(),
            state=TEXT,
            error=status,
            completionStats=counts,
            outputInfo=record(gcsOutputDirectory=TEXT),
        ),
        "Operation": record(
            "name", "done", name=TEXT, done=FLAG, metadata=OBJECT, response=OBJECT, error=status
        ),
        "Rollout": record(
            "name", "state", name=TEXT, state=TEXT, reason=TEXT, rules=OBJECT, steps=listed(OBJECT)
        ),
        "Key": _resource(requests.CreateKey(), secret=TEXT),
        "Object": record(
            "bucket", "name", bucket=TEXT, name=TEXT, size=TEXT, updated=TIME, crc32c=TEXT
        ),
        "Instances": record("instances", instances=listed(ANY), parameters=OBJECT),
        "Predictions": record(
            "predictions", predictions=ANY, deployedModelId=TEXT, model=TEXT, modelVersionId=TEXT
        ),
        "Explain": record(
            "instances",
            instances=listed(ANY),
            parameters=OBJECT,
            deployedModelId=TEXT,
            explanationSpecOverride=OBJECT,
        ),
        "Explanations": record(
            "explanations",
            explanations=listed(record("attributions", attributions=listed(attribution))),
            predictions=listed(ANY),
            deployedModelId=TEXT,
        ),
        "Infer": record(
            "inputs",
            id=TEXT,
            inputs=listed(tensor),
            outputs=listed(record("name", name=TEXT)),
            parameters=OBJECT,
        ),
        "Inferred": record(
            "model_name",
            "outputs",
            model_name=TEXT,
            model_version=TEXT,
            id=TEXT,
            outputs=listed(tensor),
        ),
    }
