from django.db import migrations

from endpoints.models.fields import OrderedJSONField


class Migration(migrations.Migration):
    dependencies = [
        ("endpoints", "0008_encryption"),
    ]

    operations = [
        migrations.AlterField(model_name="version", name="signature", field=OrderedJSONField()),
    ]
