import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import registry.fields


class Migration(migrations.Migration):
    dependencies = [
        ("registry", "0009_toolsets"),
    ]

    operations = [
        migrations.CreateModel(
            name="OAuthAccessToken",
            fields=[
                ("digest", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("expires_at", models.DateTimeField(db_index=True)),
            ],
        ),
        migrations.CreateModel(
            name="OAuthClient",
            fields=[
                ("id", models.CharField(max_length=512, primary_key=True, serialize=False)),
                ("name", models.CharField(max_length=100)),
                ("redirect_uris", registry.fields.JSONTextField(default=list)),
                ("secret_digest", models.CharField(blank=True, max_length=64)),
                ("described_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("last_used_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="OAuthGrant",
            fields=[
                ("id", models.CharField(max_length=16, primary_key=True, serialize=False)),
                ("toolset", models.CharField(blank=True, max_length=64)),
                ("redirect_uri", models.TextField()),
                ("code_digest", models.CharField(max_length=64, unique=True)),
                ("code_challenge", models.TextField()),
                ("family_digest", models.CharField(blank=True, db_index=True, max_length=64)),
                ("refresh_digest", models.CharField(blank=True, max_length=64)),
                ("connected_at", models.DateTimeField(null=True)),
                ("expires_at", models.DateTimeField()),
                ("last_used_at", models.DateTimeField(null=True)),
            ],
        ),
        migrations.AddField(
            model_name="callrecord",
            name="client",
            field=models.CharField(max_length=100, null=True),
        ),
        migrations.AddIndex(
            model_name="callrecord",
            index=models.Index(
                condition=models.Q(("client__gt", "")), fields=["client", "started_at"], name="call_by_client"
            ),
        ),
        migrations.AddField(
            model_name="oauthgrant",
            name="caller",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="oauth_grants",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddField(
            model_name="oauthgrant",
            name="client",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="grants", to="registry.oauthclient"
            ),
        ),
        migrations.AddField(
            model_name="oauthaccesstoken",
            name="grant",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="access_tokens",
                to="registry.oauthgrant",
            ),
        ),
    ]
