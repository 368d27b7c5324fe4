import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

import registry.fields


class Migration(migrations.Migration):
    dependencies = [
        ("registry", "0010_oauth_clients"),
    ]

    operations = [
        migrations.AddField(
            model_name="caller",
            name="group_roles",
            field=models.ManyToManyField(related_name="group_members", to="registry.role"),
        ),
        migrations.AddField(
            model_name="role",
            name="groups",
            field=registry.fields.JSONTextField(default=list),
        ),
        migrations.CreateModel(
            name="ProviderLink",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("issuer", models.CharField(max_length=512)),
                ("subject", models.CharField(max_length=255)),
                ("groups", registry.fields.JSONTextField(default=list)),
                ("is_confirmed", models.BooleanField(default=False)),
                ("confirmed_at", models.DateTimeField(null=True)),
                ("refresh_token", models.TextField(blank=True)),
                ("next_check_at", models.DateTimeField(null=True)),
                (
                    "caller",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="link",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("issuer", "subject"), name="one_caller_per_subject")
                ],
            },
        ),
    ]
