import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import registry.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Caller",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("password", models.CharField(max_length=128, verbose_name="password")),
                ("last_login", models.DateTimeField(blank=True, null=True, verbose_name="last login")),
                ("name", models.CharField(max_length=128, unique=True)),
                ("admin", models.BooleanField(default=False)),
                ("is_active", models.BooleanField(default=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="IdempotencyKey",
            fields=[
                ("key", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("fingerprint", models.CharField(max_length=64)),
                ("call_id", models.CharField(db_index=True, max_length=36)),
                ("reply", models.TextField(blank=True)),
                ("abandoned_after", models.FloatField()),
                ("expires_at", models.FloatField(db_index=True)),
            ],
        ),
        migrations.CreateModel(
            name="Installation",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("generation", models.BigIntegerField(default=0)),
                ("secret_fingerprint", models.CharField(max_length=64)),
                ("lasting_key", models.TextField()),
                ("first_served_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="RateWindow",
            fields=[
                ("key", models.CharField(max_length=400, primary_key=True, serialize=False)),
                ("used", models.BigIntegerField()),
                ("ends_at", models.FloatField()),
            ],
        ),
        migrations.CreateModel(
            name="Role",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=64, unique=True)),
                ("permissions", registry.fields.JSONTextField(default=list)),
                ("scope", models.CharField(default="own", max_length=8)),
                ("connections", registry.fields.JSONTextField(default=list)),
            ],
        ),
        migrations.CreateModel(
            name="SessionState",
            fields=[
                ("key", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("value", registry.fields.JSONTextField()),
                ("expires_at", models.FloatField(db_index=True, default=0)),
                ("lease", models.CharField(blank=True, max_length=16)),
                ("leased_until", models.FloatField(default=0)),
            ],
        ),
        migrations.CreateModel(
            name="Verification",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("started_at", models.DateTimeField()),
                ("alive_at", models.DateTimeField()),
                ("verdict", registry.fields.JSONTextField(default=None)),
                ("signature", models.CharField(blank=True, max_length=32)),
            ],
        ),
        migrations.CreateModel(
            name="ApiKey",
            fields=[
                ("id", models.CharField(max_length=16, primary_key=True, serialize=False)),
                ("digest", models.CharField(max_length=64, unique=True)),
                ("user_id", models.CharField(blank=True, max_length=256)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("expires_at", models.DateTimeField(null=True)),
                ("revoked_at", models.DateTimeField(null=True)),
                ("last_used_at", models.DateTimeField(null=True)),
                (
                    "caller",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="keys",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Change",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                ("actor", models.CharField(max_length=128)),
                ("action", models.CharField(max_length=32)),
                ("subject_type", models.CharField(max_length=16)),
                ("subject", models.CharField(max_length=128)),
                ("before", registry.fields.JSONTextField()),
                ("after", registry.fields.JSONTextField()),
                ("signature", models.CharField(max_length=32)),
            ],
            options={
                "indexes": [models.Index(fields=["subject_type", "subject", "id"], name="change_by_subject")],
            },
        ),
        migrations.CreateModel(
            name="Connection",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=64, unique=True)),
                ("kind", models.CharField(max_length=8)),
                ("shown", registry.fields.JSONTextField()),
                ("sealed", models.TextField()),
                ("references", registry.fields.JSONTextField(default=dict)),
                ("revision", models.PositiveIntegerField(default=0)),
                (
                    "owner",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="owned_connections",
                        to="registry.role",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="caller",
            name="roles",
            field=models.ManyToManyField(related_name="callers", to="registry.role"),
        ),
        migrations.CreateModel(
            name="Seal",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("log", models.CharField(max_length=8)),
                ("number", models.BigIntegerField()),
                ("previous", models.CharField(max_length=32)),
                ("entries", models.BinaryField()),
                ("newest", models.FloatField()),
                ("through", models.BigIntegerField()),
                ("waiting", models.TextField()),
                ("floor", models.BigIntegerField()),
                ("signature", models.CharField(max_length=32)),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("log", "number"), name="seal_number_per_log")
                ],
            },
        ),
        migrations.CreateModel(
            name="Tally",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("span", models.IntegerField()),
                ("subject", models.BigIntegerField()),
                ("start", models.BigIntegerField()),
                ("calls", models.BigIntegerField()),
                ("errors", models.BigIntegerField()),
                ("cached", models.BigIntegerField()),
                ("total_ms", models.FloatField()),
                ("within_1", models.BigIntegerField()),
                ("within_2", models.BigIntegerField()),
                ("within_3", models.BigIntegerField()),
                ("within_5", models.BigIntegerField()),
                ("within_10", models.BigIntegerField()),
                ("within_20", models.BigIntegerField()),
                ("within_30", models.BigIntegerField()),
                ("within_50", models.BigIntegerField()),
                ("within_100", models.BigIntegerField()),
                ("within_200", models.BigIntegerField()),
                ("within_300", models.BigIntegerField()),
                ("within_500", models.BigIntegerField()),
                ("within_1000", models.BigIntegerField()),
                ("within_2000", models.BigIntegerField()),
                ("within_5000", models.BigIntegerField()),
                ("within_10000", models.BigIntegerField()),
                ("within_30000", models.BigIntegerField()),
                ("within_3600000", models.BigIntegerField()),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("span", "subject", "start"), name="tally_per_period")
                ],
            },
        ),
        migrations.CreateModel(
            name="Tool",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(max_length=64, unique=True)),
                ("revision", models.PositiveIntegerField(default=0)),
                ("updated_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("archived_at", models.DateTimeField(null=True)),
                ("cache_epoch", models.PositiveIntegerField(default=0)),
                ("function_missing", models.BooleanField(default=False)),
                ("enabled", models.BooleanField(default=True)),
                ("requires_auth", models.BooleanField(default=True)),
                ("rate_limit", models.CharField(blank=True, max_length=32)),
                ("role_rate_limits", registry.fields.JSONTextField(default=dict)),
                ("total_rate_limit", models.CharField(blank=True, max_length=32)),
                ("quota", models.CharField(blank=True, max_length=32)),
                ("requires_approval", models.BooleanField(default=False)),
                ("store_values", models.BooleanField(default=True)),
                ("tags", registry.fields.JSONTextField(default=list)),
                (
                    "owner",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="owned_tools",
                        to="registry.role",
                    ),
                ),
                ("roles", models.ManyToManyField(related_name="tools", to="registry.role")),
            ],
        ),
        migrations.CreateModel(
            name="ToolVersion",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("number", models.PositiveIntegerField()),
                ("written", registry.fields.JSONTextField()),
                ("derived", registry.fields.JSONTextField()),
                ("plan", registry.fields.JSONTextField()),
                ("digest", models.CharField(max_length=64)),
                ("kind", models.CharField(max_length=16)),
                ("description", models.TextField(blank=True)),
                ("created_by", models.CharField(max_length=128)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("published_at", models.DateTimeField(null=True)),
                ("withdrawn_at", models.DateTimeField(null=True)),
                (
                    "tool",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="versions",
                        to="registry.tool",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="tool",
            name="latest",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="registry.toolversion",
            ),
        ),
        migrations.AddField(
            model_name="tool",
            name="published",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="registry.toolversion",
            ),
        ),
        migrations.CreateModel(
            name="CallRecord",
            fields=[
                ("sequence", models.BigAutoField(primary_key=True, serialize=False)),
                ("id", models.CharField(max_length=36, unique=True)),
                ("started_at", models.DateTimeField()),
                ("door", models.CharField(max_length=16)),
                ("tool", models.CharField(max_length=256)),
                ("version", models.PositiveIntegerField(null=True)),
                ("caller", models.CharField(max_length=128)),
                ("key_id", models.CharField(blank=True, max_length=16)),
                ("user_id", models.CharField(blank=True, max_length=256)),
                ("session_id", models.CharField(blank=True, max_length=256)),
                ("request_id", models.CharField(max_length=256)),
                ("parent_id", models.CharField(blank=True, max_length=36)),
                ("approval_id", models.CharField(blank=True, max_length=36)),
                ("replay_of", models.CharField(blank=True, max_length=36)),
                ("arguments", registry.fields.JSONTextField()),
                ("repairs", registry.fields.JSONTextField()),
                ("outcome", models.CharField(max_length=64)),
                ("result", registry.fields.JSONTextField()),
                ("error", registry.fields.JSONTextField()),
                ("attempts", registry.fields.JSONTextField()),
                ("exchanges", registry.fields.JSONTextField()),
                ("output", registry.fields.JSONTextField()),
                ("traceback", registry.fields.JSONTextField()),
                ("cached", models.BooleanField()),
                ("duration_ms", models.FloatField(null=True)),
                ("abandoned_after", models.FloatField(null=True)),
                ("signature", models.CharField(max_length=32)),
                (
                    "subject",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="registry.tool",
                    ),
                ),
            ],
            options={
                "indexes": [
                    models.Index(fields=["started_at", "subject", "caller", "outcome"], name="call_by_time"),
                    models.Index(
                        condition=models.Q(("user_id__gt", "")),
                        fields=["user_id", "started_at"],
                        name="call_by_user",
                    ),
                    models.Index(
                        condition=models.Q(("session_id__gt", "")),
                        fields=["session_id", "started_at"],
                        name="call_by_session",
                    ),
                    models.Index(fields=["tool", "started_at"], name="call_by_tool"),
                    models.Index(fields=["caller", "started_at"], name="call_by_caller"),
                    models.Index(fields=["outcome", "started_at"], name="call_by_outcome"),
                    models.Index(fields=["request_id"], name="call_by_request"),
                    models.Index(
                        condition=models.Q(("door", "nested")), fields=["parent_id"], name="call_by_parent"
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Approval",
            fields=[
                ("id", models.CharField(max_length=36, primary_key=True, serialize=False)),
                ("fingerprint", models.CharField(db_index=True, max_length=64)),
                ("standing", models.CharField(max_length=64, null=True, unique=True)),
                ("state", models.CharField(default="pending", max_length=8)),
                ("scope", models.CharField(max_length=128)),
                ("caller", models.CharField(max_length=128)),
                ("user_id", models.CharField(blank=True, max_length=256)),
                ("session_id", models.CharField(blank=True, max_length=256)),
                ("tool", models.CharField(max_length=64)),
                ("version", models.PositiveIntegerField(null=True)),
                ("arguments", registry.fields.JSONTextField()),
                ("forgetful", models.BooleanField(default=False)),
                ("covers", registry.fields.JSONTextField()),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("expires_at", models.DateTimeField()),
                ("decided_at", models.DateTimeField(null=True)),
                ("decided_by", models.CharField(blank=True, max_length=128)),
                ("reason", models.TextField(blank=True)),
                ("used_by", models.CharField(blank=True, max_length=36)),
                ("announce_at", models.DateTimeField(null=True)),
                ("guarded", models.ManyToManyField(related_name="+", to="registry.tool")),
            ],
            options={
                "indexes": [models.Index(fields=["state", "expires_at"], name="approval_by_state")],
            },
        ),
        migrations.AddConstraint(
            model_name="toolversion",
            constraint=models.UniqueConstraint(fields=("tool", "number"), name="version_number_per_tool"),
        ),
    ]
