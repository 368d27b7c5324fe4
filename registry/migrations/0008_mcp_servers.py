import django.db.models.deletion
from django.db import migrations, models

import registry.fields


class Migration(migrations.Migration):
    dependencies = [
        ("registry", "0007_discovered_issuer"),
    ]

    operations = [
        migrations.CreateModel(
            name="McpCancellation",
            fields=[
                ("key", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("expires_at", models.FloatField()),
            ],
        ),
        migrations.CreateModel(
            name="McpCheck",
            fields=[
                (
                    "connection",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="mcp_check",
                        serialize=False,
                        to="registry.connection",
                    ),
                ),
                ("due_at", models.FloatField(default=0)),
                ("checked_at", models.DateTimeField(null=True)),
                ("error", models.TextField(blank=True)),
                ("seen", registry.fields.JSONTextField(default=None, null=True)),
                ("new", registry.fields.JSONTextField(default=list)),
                ("changed", registry.fields.JSONTextField(default=dict)),
                ("vanished", registry.fields.JSONTextField(default=dict)),
            ],
        ),
    ]
