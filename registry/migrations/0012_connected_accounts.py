import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("registry", "0011_single_sign_on")]

    operations = [
        migrations.AddField(
            "McpCheck",
            "account_of",
            models.ForeignKey(
                "registry.Caller", django.db.models.deletion.SET_NULL, null=True, related_name="+"
            ),
        ),
        migrations.CreateModel(
            "ConnectedAccount",
            fields=[
                ("id", models.CharField(max_length=36, primary_key=True, serialize=False)),
                (
                    "caller",
                    models.ForeignKey(
                        "registry.Caller", django.db.models.deletion.CASCADE, related_name="accounts"
                    ),
                ),
                (
                    "connection",
                    models.ForeignKey(
                        "registry.Connection", django.db.models.deletion.CASCADE, related_name="accounts"
                    ),
                ),
                ("recipient", models.CharField(max_length=64)),
                ("sealed", models.TextField()),
                ("connected_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("ends_at", models.FloatField(null=True)),
                ("revision", models.PositiveIntegerField(default=0)),
                ("refreshing_until", models.FloatField(default=0)),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("caller", "connection"), name="one_account_each")
                ]
            },
        ),
    ]
