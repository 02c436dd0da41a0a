from typing import Any

from django.db import migrations

from endpoints.models.fields import ExactJSONField, MessageField

COLUMNS = [
    ("auditrecord", "detail", ExactJSONField(default=dict)),
    ("batchjob", "error_message", MessageField(blank=True)),
    ("batchjob", "request", ExactJSONField()),
    ("deployedmodel", "explanation_spec", ExactJSONField(default=dict)),
    ("deployedmodel", "explanations", ExactJSONField(default=dict)),
    ("deployedmodel", "metric_targets", ExactJSONField(default=dict)),
    ("endpoint", "lindorm", ExactJSONField(default=dict)),
    ("endpoint", "previous_split", ExactJSONField(default=dict)),
    ("endpoint", "traffic_split", ExactJSONField(default=dict)),
    ("endpoint", "version_states", ExactJSONField(default=dict)),
    ("key", "endpoints", ExactJSONField(default=list)),
    ("loggedrequest", "headers", ExactJSONField()),
    ("member", "endpoints", ExactJSONField(default=list)),
    ("operation", "error_message", MessageField(blank=True)),
    ("operation", "request", ExactJSONField(default=dict)),
    ("operation", "response", ExactJSONField(default=dict)),
    ("replica", "failure", MessageField(blank=True)),
    ("report", "loads", ExactJSONField()),
    ("rollout", "asked_rules", ExactJSONField()),
    ("rollout", "evidence", ExactJSONField(default=list)),
    ("rollout", "reason", MessageField(blank=True)),
    ("rollout", "split_before", ExactJSONField(default=dict)),
    ("rollout", "tally", ExactJSONField(default=dict)),
    ("sample", "load", ExactJSONField()),
    ("shard", "piece", ExactJSONField(null=True)),
    ("total", "load", ExactJSONField()),
    ("version", "container_spec", ExactJSONField(default=dict)),
    ("version", "environment", ExactJSONField(default=dict)),
    ("version", "example_counts", ExactJSONField(default=dict)),
    ("version", "explanation_spec", ExactJSONField(default=dict)),
    ("version", "no_plan_reason", MessageField(blank=True)),
    ("version", "signature", ExactJSONField()),
    ("version", "source", ExactJSONField(default=dict)),
]

USUAL_ORDER = [
    "predict",
    "predict_proba",
    "predict_log_proba",
    "decision_function",
    "score_samples",
    "transform",
]


def in_order(methods: dict[str, Any], runtime: str, declared: str | None) -> dict[str, Any]:
    """As an import lists them: the declared one, and then in their runtime's order."""
    if runtime == "tensorflow":
        usual = ["serving_default", *sorted(methods)]
    else:
        usual = ["predict"] if runtime == "transformers" else USUAL_ORDER
    return {name: methods[name] for name in (declared, *usual, *methods) if name in methods}


def restore_default_methods(apps: Any, schema_editor: Any) -> None:
    """`jsonb` sorted each signature's methods. Only its import knows which one was declared."""
    imports = apps.get_model("endpoints", "Operation").objects.filter(
        kind="UploadModel", done=True, error_code=None
    )
    declared = {}
    # A deleted model's name may have been used again, so the last import of a name counts.
    for request, made in imports.order_by("pk").values_list("request", "response").iterator():
        declaration = request.get("files", {}).get("declaration", {})  # The oldest have none.
        declared[made["model"], made["modelVersionId"]] = declaration.get("method")
    versions = apps.get_model("endpoints", "Version").objects
    for version in versions.select_related("model").iterator():
        model, signature = version.model, version.signature
        name = f"projects/{model.project}/locations/{model.location}/models/{model.model_id}"
        if (key := (name, str(version.number))) in declared:
            methods = in_order(signature["methods"], version.runtime, declared[key])
            versions.filter(pk=version.pk).update(signature=signature | {"methods": methods})


class Migration(migrations.Migration):
    dependencies = [
        ("endpoints", "0008_encryption"),
    ]

    operations = [
        *(migrations.AlterField(*column) for column in COLUMNS),
        migrations.RunPython(restore_default_methods, migrations.RunPython.noop),
    ]
