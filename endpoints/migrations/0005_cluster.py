from typing import Any

import django.db.models.deletion
from django.db import migrations, models

import endpoints.names


def fill_in(apps: Any, schema_editor: Any) -> None:
    deployed_models = apps.get_model("endpoints", "DeployedModel").objects
    deployed_models.filter(min_replicas__gt=1).update(target_replicas=models.F("min_replicas"))
    holds_no_code = models.Q(source__format__in=["lightgbm", "onnx", "tensorflow", "xgboost"])
    versions = apps.get_model("endpoints", "Version").objects
    versions.filter(holds_no_code | models.Q(plan__isnull=False)).update(is_repeatable=True)


class Migration(migrations.Migration):
    dependencies = [
        ("endpoints", "0004_batch_jobs"),
    ]

    operations = [
        migrations.CreateModel(
            name="AuditRecord",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("time", models.DateTimeField(auto_now_add=True, db_index=True)),
                ("actor", models.CharField(max_length=200)),
                ("action", models.CharField(max_length=64)),
                ("subject", models.CharField(db_index=True, max_length=400)),
                ("detail", models.JSONField(default=dict)),
            ],
        ),
        migrations.CreateModel(
            name="Control",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=255, unique=True)),
                ("address", models.TextField()),
                ("seen_time", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="Report",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("source", models.CharField(max_length=300)),
                ("time", models.DateTimeField(db_index=True)),
                ("span_s", models.FloatField()),
                ("loads", models.JSONField()),
            ],
        ),
        migrations.CreateModel(
            name="Secret",
            fields=[
                ("name", models.CharField(max_length=63, primary_key=True, serialize=False)),
                ("value", models.TextField()),
            ],
        ),
        migrations.CreateModel(
            name="Total",
            fields=[
                ("deployed_pk", models.PositiveBigIntegerField(primary_key=True, serialize=False)),
                ("load", models.JSONField()),
            ],
        ),
        migrations.RemoveField(
            model_name="replica",
            name="address",
        ),
        migrations.AddField(
            model_name="deployedmodel",
            name="idle_s",
            field=models.PositiveIntegerField(default=3600),
        ),
        migrations.AddField(
            model_name="deployedmodel",
            name="least_awake_s",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="deployedmodel",
            name="metric_targets",
            field=models.JSONField(default=dict),
        ),
        migrations.AddField(
            model_name="deployedmodel",
            name="shortfall",
            field=models.TextField(blank=True),
        ),
        migrations.AddField(
            model_name="deployedmodel",
            name="target_replicas",
            field=models.PositiveIntegerField(default=1),
        ),
        migrations.AddField(
            model_name="endpoint",
            name="followed",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to="endpoints.version",
            ),
        ),
        migrations.AddField(
            model_name="endpoint",
            name="follows",
            field=models.CharField(blank=True, max_length=400),
        ),
        migrations.AddField(
            model_name="endpoint",
            name="log_days",
            field=models.PositiveIntegerField(default=7),
        ),
        migrations.AddField(
            model_name="endpoint",
            name="log_rate",
            field=models.FloatField(default=0),
        ),
        migrations.AddField(
            model_name="endpoint",
            name="previous_split",
            field=models.JSONField(default=dict),
        ),
        migrations.AddField(
            model_name="endpoint",
            name="rate_limit",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="endpoint",
            name="revision",
            field=models.PositiveBigIntegerField(db_index=True, default=0),
        ),
        migrations.AddField(
            model_name="endpoint",
            name="sticky_header",
            field=models.CharField(blank=True, max_length=128),
        ),
        migrations.AddField(
            model_name="key",
            name="rate_limit",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="key",
            name="revision",
            field=models.PositiveBigIntegerField(db_index=True, default=0),
        ),
        migrations.AddField(
            model_name="replica",
            name="memory_mb",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="replica",
            name="state",
            field=models.CharField(db_index=True, default="starting", max_length=16),
        ),
        migrations.AddField(
            model_name="version",
            name="is_repeatable",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="version",
            name="memory_mb",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="worker",
            name="door",
            field=models.TextField(blank=True),
        ),
        migrations.AddField(
            model_name="worker",
            name="drained",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="worker",
            name="leaving",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="worker",
            name="memory_mb",
            field=models.PositiveIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="worker",
            name="token",
            field=models.CharField(blank=True, max_length=64),
        ),
        migrations.CreateModel(
            name="LoggedRequest",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("deployed_model_id", models.CharField(max_length=19)),
                ("time", models.DateTimeField()),
                ("seconds", models.FloatField()),
                ("status", models.PositiveSmallIntegerField()),
                ("verb", models.CharField(max_length=64)),
                ("headers", models.JSONField()),
                ("request", models.BinaryField()),
                ("reply_type", models.CharField(max_length=256)),
                ("reply", models.BinaryField()),
                ("size", models.PositiveIntegerField()),
                (
                    "endpoint",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="requests",
                        to="endpoints.endpoint",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Rollout",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("create_time", models.DateTimeField(auto_now_add=True)),
                ("update_time", models.DateTimeField(auto_now=True)),
                (
                    "rollout_id",
                    models.CharField(default=endpoints.names.new_id, max_length=19, unique=True),
                ),
                ("current_id", models.CharField(max_length=19)),
                ("current_version", models.CharField(max_length=300)),
                ("candidate_id", models.CharField(max_length=19)),
                ("candidate_version", models.CharField(max_length=300)),
                ("asked_rules", models.JSONField()),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("DEPLOYING", "Deploying"),
                            ("RUNNING", "Running"),
                            ("PROMOTED", "Promoted"),
                            ("ROLLED_BACK", "Rolled Back"),
                        ],
                        db_index=True,
                        default="DEPLOYING",
                        max_length=16,
                    ),
                ),
                ("reason", models.TextField(blank=True)),
                ("split_before", models.JSONField(default=dict)),
                ("step", models.PositiveIntegerField(default=0)),
                ("step_time", models.DateTimeField(null=True)),
                ("tally", models.JSONField(default=dict)),
                ("evidence", models.JSONField(default=list)),
                (
                    "endpoint",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="rollouts",
                        to="endpoints.endpoint",
                    ),
                ),
                (
                    "operation",
                    models.OneToOneField(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="rollout",
                        to="endpoints.operation",
                    ),
                ),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Sample",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("deployed_model_id", models.CharField(max_length=19)),
                ("version", models.CharField(max_length=100)),
                ("period_s", models.PositiveIntegerField()),
                ("time", models.DateTimeField()),
                ("load", models.JSONField()),
                ("replicas", models.PositiveIntegerField()),
                (
                    "endpoint",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="samples",
                        to="endpoints.endpoint",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("period_s", "time", "endpoint", "deployed_model_id"),
                        name="sample_name",
                    )
                ],
            },
        ),
        migrations.RunPython(fill_in),
    ]
