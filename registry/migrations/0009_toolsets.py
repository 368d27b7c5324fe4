"""Toolsets, and the toolset that a key is tied to."""

import django.db.models.deletion
from django.db import migrations, models

import registry.fields


class Migration(migrations.Migration):
    dependencies = [
        ("registry", "0008_mcp_servers"),
    ]

    operations = [
        migrations.AddField(
            model_name="apikey",
            name="toolset",
            field=models.CharField(blank=True, db_default="", max_length=64),
        ),
        migrations.CreateModel(
            name="Toolset",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=64, unique=True)),
                ("description", models.TextField(blank=True)),
                ("tools", registry.fields.JSONTextField(default=list)),
                ("tags", registry.fields.JSONTextField(default=list)),
                ("mode", models.CharField(default="list", max_length=8)),
                ("ignore_arguments", registry.fields.JSONTextField(default=list)),
                (
                    "owner",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="owned_toolsets",
                        to="registry.role",
                    ),
                ),
            ],
        ),
    ]
