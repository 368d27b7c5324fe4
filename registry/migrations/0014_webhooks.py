import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import registry.fields


class Migration(migrations.Migration):
    dependencies = [
        ("registry", "0013_environments"),
    ]

    operations = [
        migrations.CreateModel(
            name="ToolHealth",
            fields=[
                (
                    "tool",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to="registry.tool",
                    ),
                ),
                ("recent", registry.fields.JSONTextField(default=list)),
                ("is_failing", models.BooleanField(default=False)),
                ("recovered_at", models.FloatField(default=0)),
                ("failing_until", models.FloatField(default=0)),
            ],
        ),
        migrations.CreateModel(
            name="Webhook",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=64, unique=True)),
                ("format", models.CharField(default="json", max_length=8)),
                ("events", registry.fields.JSONTextField(default=list)),
                ("allow_private", models.BooleanField(default=False)),
                ("shown", registry.fields.JSONTextField()),
                ("sealed", models.TextField()),
                ("references", registry.fields.JSONTextField(default=dict)),
                (
                    "owner",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="owned_webhooks",
                        to="registry.role",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="WebhookDelivery",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("message_id", models.CharField(max_length=40)),
                ("event", models.CharField(max_length=32)),
                ("summary", models.TextField()),
                ("url", models.TextField(blank=True)),
                ("data", registry.fields.JSONTextField(default=dict)),
                ("created_at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
                ("status", models.CharField(default="pending", max_length=10)),
                ("due_at", models.DateTimeField(db_index=True, null=True)),
                ("attempts", registry.fields.JSONTextField(default=list)),
                (
                    "webhook",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="deliveries",
                        to="registry.webhook",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["webhook", "event", "created_at"], name="delivery_by_event")
                ],
            },
        ),
    ]
