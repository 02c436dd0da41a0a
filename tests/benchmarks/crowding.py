"""Fills an installation with endpoints by its tables, since the API would take many minutes."""

import subprocess
import sys

COPY = """
import django
django.setup()
from endpoints.models import DeployedModel, Endpoint
from endpoints.services import revisions

with revisions.change() as revision:
    deployed = DeployedModel.objects.get(endpoint__endpoint_id="{like}")
    own = dict(project="default", location="us-central1", traffic_split={{"1": 100}})
    names = [f"crowd-{{number}}" for number in range({count})]
    endpoints = [Endpoint(endpoint_id=n, display_name=n, revision=revision, **own) for n in names]
    DeployedModel.objects.bulk_create(
        DeployedModel(
            endpoint=endpoint,
            deployed_model_id="1",
            version=deployed.version,
            state="serving",
            min_replicas=0,
        )
        for endpoint in Endpoint.objects.bulk_create(endpoints)
    )
"""


def crowd(roost, like, count):
    """Each has one deployed model, which is asleep."""
    subprocess.run(
        [sys.executable, "-P", "-c", COPY.format(like=like, count=count)],
        env=roost.environment | {"DJANGO_SETTINGS_MODULE": "roost.settings"},
        check=True,
    )
