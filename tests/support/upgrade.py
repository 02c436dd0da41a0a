"""Fills a database whose JSON columns are the database's own, upgrades it, and checks it."""

import django
from django.db import connection, models
from django.db.migrations.executor import MigrationExecutor
from django.utils import timezone

from tests.support.installation import PARENT

VALUE = {"longer": [-0.5, 1e-7, 2**70, None, True], "é": {"": 'a "b" \\ \n 🐦'}}
VERSIONS = [
    # The runtime, the declared method, and the methods in the order that the import gave.
    ("scikit-learn", None, "predict predict_proba predict_log_proba decision_function"),
    ("xgboost", "predict_proba", "predict_proba predict"),
    ("scikit-learn", None, "score_samples transform"),
    ("tensorflow", None, "serving_default classify embed"),
    ("tensorflow", None, "classify embed"),
    ("tensorflow", "embed", "embed serving_default classify"),
    ("transformers", None, "predict query document"),
    ("transformers", "document", "document predict query"),
]


def tables(last):
    return MigrationExecutor(connection).migrate([("endpoints", last)]).apps.get_models()


def add_any_row(table):
    values = {}
    for field in table._meta.fields:
        if isinstance(field, models.JSONField):
            values[field.name] = VALUE
        elif field.null or field.has_default() or field.auto_created:
            continue
        elif field.is_relation:
            other = field.related_model
            values[field.name] = other.objects.first() or add_any_row(other)
        else:
            values[field.name] = {
                "DateTimeField": timezone.now(),
                "BinaryField": b"",
            }.get(field.get_internal_type(), 0)
    return table.objects.create(**values)


def add_import(old, number, declared):
    old["operation"].objects.create(
        kind="UploadModel",
        done=True,
        request={"files": {"declaration": {"method": declared}}} if declared else {},
        response={"model": f"{PARENT}/models/m", "modelVersionId": str(number)},
    )


def contents(tables):
    return {name: list(table.objects.order_by("pk").values()) for name, table in tables.items()}


def by_name(last):
    return {t._meta.model_name: t for t in tables(last) if t._meta.app_label == "endpoints"}


django.setup()
MigrationExecutor(connection).migrate([("auth", "0012_alter_user_first_name_max_length")])
old = by_name("0008_encryption")
for table in old.values():
    if not table.objects.exists():
        add_any_row(table)
old["shard"].objects.create(job=old["batchjob"].objects.get())
model = old["model"].objects.create(project="default", location="us-central1", model_id="m")
add_import(old, 1, "predict_proba")  # Of an earlier model with this name.
for number, (runtime, declared, methods) in enumerate(VERSIONS, 1):
    as_jsonb = sorted(methods.split(), key=lambda name: (len(name), name))
    signature = {"methods": {name: [name] for name in as_jsonb}}
    model.versions.create(number=number, artifact_id="0", runtime=runtime, signature=signature)
    add_import(old, number, declared)

before = contents(old)
new = by_name("0009_exact_json")
assert contents(new) == before
assert new["shard"].objects.filter(piece__isnull=True).count() == 1
for number, (*_, methods) in enumerate(VERSIONS, 1):
    found = new["version"].objects.get(number=number).signature["methods"]
    assert list(found) == methods.split(), found
