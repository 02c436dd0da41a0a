from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("endpoints", "0007_lindorm"),
    ]

    operations = [
        migrations.AddField(
            model_name="control",
            name="certificate",
            field=models.TextField(blank=True, default=""),
        ),
        migrations.AddField(
            model_name="worker",
            name="door_key",
            field=models.TextField(blank=True, default=""),
        ),
    ]
