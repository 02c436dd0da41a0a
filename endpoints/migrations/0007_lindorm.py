from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("endpoints", "0006_console"),
    ]

    operations = [
        migrations.AddField(
            model_name="endpoint",
            name="lindorm",
            field=models.JSONField(default=dict),
        ),
    ]
