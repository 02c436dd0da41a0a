"""What is stored is the same on SQLite and, under `tests.on_services`, on PostgreSQL."""

import json
import subprocess
import sys

from django.apps import apps
from django.db.models import JSONField

from endpoints.models import Replica, Shard
from tests.support.installation import Installation

AWKWARD = {"longer": [1e20, -0.0, 1.0, 10**30], "b": {"z": "a\0b", "é": None}, "a": "null"}


def test_only_labels_are_left_to_the_databases_own_json():
    fields = [field for model in apps.get_models() for field in model._meta.fields]
    assert {field.name for field in fields if isinstance(field, JSONField)} == {"labels"}


def test_a_jobs_parameters_keep_their_order_and_their_spelling(api):
    api.upload("m")
    job = api("GET", f"/v1/{api.start_job('m')}") | {"modelParameters": AWKWARD}
    name = api("POST", "batchPredictionJobs", job)["name"]
    assert json.dumps(api("GET", f"/v1/{name}")["modelParameters"]) == json.dumps(AWKWARD)
    assert Shard.objects.filter(piece__isnull=True).count() == 2


def test_a_replicas_failure_may_hold_any_character(api):
    api.upload("m")
    api.create_endpoint("e")
    api.deploy("e", "m", "1")
    Replica.objects.update(failure="bad\0 name \udcff é")
    assert Replica.objects.get().failure == "bad name \\udcff é"


def test_an_upgrade_keeps_every_value_and_restores_default_methods(tmp_path):
    variables = Installation(tmp_path).environment | {"DJANGO_SETTINGS_MODULE": "roost.settings"}
    subprocess.run([sys.executable, "-m", "tests.support.upgrade"], env=variables, check=True)
