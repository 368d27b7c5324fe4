import django.db.models.deletion
from django.db import migrations, models

import registry.fields


class Migration(migrations.Migration):
    dependencies = [
        ("registry", "0012_connected_accounts"),
    ]

    operations = [
        migrations.AddField(
            model_name="callrecord",
            name="build",
            field=models.CharField(max_length=16, null=True),
        ),
        migrations.CreateModel(
            name="Environment",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=64, unique=True)),
                ("description", models.TextField(blank=True)),
                ("packages", registry.fields.JSONTextField(default=list)),
                ("requested_lock", registry.fields.JSONTextField(null=True)),
                ("preferred", registry.fields.JSONTextField(default=list)),
                ("status", models.CharField(default="building", max_length=8)),
                ("log", models.TextField(blank=True)),
                ("error", models.TextField(blank=True)),
                ("failed_tests", registry.fields.JSONTextField(default=list)),
                ("builder", models.CharField(blank=True, max_length=32)),
                ("leased_until", models.FloatField(default=0)),
                ("build_id", models.CharField(blank=True, max_length=16)),
                ("locked", registry.fields.JSONTextField(default=list)),
                ("hashes", registry.fields.JSONTextField(default=dict)),
                ("locked_for", registry.fields.JSONTextField(default=list)),
                (
                    "owner",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="owned_environments",
                        to="registry.role",
                    ),
                ),
            ],
        ),
    ]
