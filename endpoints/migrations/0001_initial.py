from typing import Any

import django.db.models.deletion
from django.db import migrations, models

import endpoints.names


def create_revision(apps: Any, schema_editor: Any) -> None:
    apps.get_model("endpoints", "Revision").objects.create()


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Artifact",
            fields=[
                ("digest", models.CharField(max_length=64, primary_key=True, serialize=False)),
            ],
        ),
        migrations.CreateModel(
            name="Gateway",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=255, unique=True)),
                ("revision", models.PositiveBigIntegerField()),
                ("seen_time", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Key",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=63, unique=True)),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("role", models.CharField(max_length=16)),
                ("project", models.CharField(blank=True, max_length=63)),
                ("endpoints", models.JSONField(default=list)),
                ("create_time", models.DateTimeField(auto_now_add=True)),
            ],
        ),
        migrations.CreateModel(
            name="Lease",
            fields=[
                ("name", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("holder", models.CharField(max_length=255)),
                ("seen_time", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Revision",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.PositiveBigIntegerField(default=0)),
            ],
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=255, unique=True)),
                ("cores", models.PositiveIntegerField()),
                ("warm", models.BooleanField(default=False)),
                ("seen_time", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Endpoint",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("create_time", models.DateTimeField(auto_now_add=True)),
                ("update_time", models.DateTimeField(auto_now=True)),
                ("project", models.CharField(max_length=63)),
                ("location", models.CharField(max_length=63)),
                ("endpoint_id", models.CharField(max_length=63)),
                ("display_name", models.CharField(max_length=128)),
                ("description", models.TextField(blank=True)),
                ("labels", models.JSONField(default=dict)),
                ("traffic_split", models.JSONField(default=dict)),
                ("public", models.BooleanField(default=False)),
                ("timeout_s", models.PositiveIntegerField(default=60)),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("project", "location", "endpoint_id"), name="endpoint_name"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="LogLine",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("deployed_model_id", models.CharField(max_length=19)),
                ("replica_id", models.PositiveBigIntegerField()),
                ("time", models.DateTimeField()),
                ("text", models.TextField()),
                (
                    "endpoint",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="log_lines",
                        to="endpoints.endpoint",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Model",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("create_time", models.DateTimeField(auto_now_add=True)),
                ("update_time", models.DateTimeField(auto_now=True)),
                ("project", models.CharField(max_length=63)),
                ("location", models.CharField(max_length=63)),
                ("model_id", models.CharField(max_length=63)),
                ("display_name", models.CharField(max_length=128)),
                ("description", models.TextField(blank=True)),
                ("last_version", models.PositiveIntegerField(default=0)),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("project", "location", "model_id"), name="model_name"
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Version",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("create_time", models.DateTimeField(auto_now_add=True)),
                ("update_time", models.DateTimeField(auto_now=True)),
                ("number", models.PositiveIntegerField()),
                ("description", models.TextField(blank=True)),
                ("labels", models.JSONField(default=dict)),
                ("artifact_uri", models.TextField()),
                ("container_spec", models.JSONField(default=dict)),
                ("runtime", models.CharField(max_length=32)),
                ("source", models.JSONField(default=dict)),
                ("environment", models.JSONField(default=dict)),
                ("example_counts", models.JSONField(default=dict)),
                ("signature", models.JSONField()),
                ("no_plan_reason", models.TextField(blank=True)),
                (
                    "artifact",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="versions",
                        to="endpoints.artifact",
                    ),
                ),
                (
                    "model",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="versions",
                        to="endpoints.model",
                    ),
                ),
                (
                    "plan",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="plan_of",
                        to="endpoints.artifact",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="DeployedModel",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("create_time", models.DateTimeField(auto_now_add=True)),
                ("update_time", models.DateTimeField(auto_now=True)),
                ("deployed_model_id", models.CharField(max_length=19)),
                ("display_name", models.CharField(max_length=128)),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("deploying", "Deploying"),
                            ("serving", "Serving"),
                            ("undeploying", "Undeploying"),
                        ],
                        default="deploying",
                        max_length=16,
                    ),
                ),
                ("machine_type", models.CharField(blank=True, max_length=63)),
                ("min_replicas", models.PositiveIntegerField(default=1)),
                ("max_replicas", models.PositiveIntegerField(default=1)),
                ("memory_limit_mb", models.PositiveIntegerField(null=True)),
                (
                    "endpoint",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="deployed_models",
                        to="endpoints.endpoint",
                    ),
                ),
                (
                    "version",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="deployed_models",
                        to="endpoints.version",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Alias",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=128)),
                (
                    "model",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="aliases",
                        to="endpoints.model",
                    ),
                ),
                (
                    "version",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="aliases",
                        to="endpoints.version",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Replica",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("create_time", models.DateTimeField(auto_now_add=True)),
                ("retired_revision", models.PositiveBigIntegerField(null=True)),
                ("address", models.TextField(blank=True)),
                ("pid", models.PositiveIntegerField(null=True)),
                ("restarts", models.PositiveIntegerField(default=0)),
                ("failure", models.TextField(blank=True)),
                (
                    "deployed_model",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="replicas",
                        to="endpoints.deployedmodel",
                    ),
                ),
                (
                    "worker",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="replicas",
                        to="endpoints.worker",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Operation",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("create_time", models.DateTimeField(auto_now_add=True)),
                ("update_time", models.DateTimeField(auto_now=True)),
                ("project", models.CharField(max_length=63)),
                ("location", models.CharField(max_length=63)),
                (
                    "operation_id",
                    models.CharField(default=endpoints.names.new_id, max_length=19, unique=True),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("UploadModel", "Upload Model"),
                            ("DeleteModel", "Delete Model"),
                            ("DeleteModelVersion", "Delete Model Version"),
                            ("CreateEndpoint", "Create Endpoint"),
                            ("DeleteEndpoint", "Delete Endpoint"),
                            ("DeployModel", "Deploy Model"),
                            ("MutateDeployedModel", "Mutate Deployed Model"),
                            ("UndeployModel", "Undeploy Model"),
                        ],
                        max_length=32,
                    ),
                ),
                ("subject", models.CharField(max_length=80)),
                ("api_version", models.CharField(default="v1", max_length=8)),
                ("request", models.JSONField(default=dict)),
                ("attempts", models.PositiveIntegerField(default=0)),
                ("awaited_revision", models.PositiveBigIntegerField(null=True)),
                ("done", models.BooleanField(db_index=True, default=False)),
                ("response", models.JSONField(default=dict)),
                ("error_code", models.PositiveSmallIntegerField(null=True)),
                ("error_message", models.TextField(blank=True)),
                (
                    "deployed_model",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="operations",
                        to="endpoints.deployedmodel",
                    ),
                ),
                (
                    "worker",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="operations",
                        to="endpoints.worker",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.AddConstraint(
            model_name="version",
            constraint=models.UniqueConstraint(fields=("model", "number"), name="version_number"),
        ),
        migrations.AddConstraint(
            model_name="deployedmodel",
            constraint=models.UniqueConstraint(
                fields=("endpoint", "deployed_model_id"), name="deployed_model_name"
            ),
        ),
        migrations.AddConstraint(
            model_name="alias",
            constraint=models.UniqueConstraint(fields=("model", "name"), name="alias_name"),
        ),
        migrations.RunPython(create_revision),
    ]
