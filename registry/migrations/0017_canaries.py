import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("registry", "0016_redaction"),
    ]

    operations = [
        migrations.CreateModel(
            name="Canary",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("percent", models.PositiveSmallIntegerField()),
                ("earlier_calls", models.PositiveIntegerField()),
                ("earlier_failures", models.PositiveIntegerField()),
                ("started_by", models.CharField(max_length=128)),
                ("started_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("ended_at", models.DateTimeField(null=True)),
                ("ending", models.CharField(blank=True, max_length=16)),
                ("reason", models.TextField(blank=True)),
                (
                    "baseline",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="registry.toolversion",
                    ),
                ),
                (
                    "version",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="registry.toolversion",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="tool",
            name="canary",
            field=models.ForeignKey(
                null=True, on_delete=django.db.models.deletion.PROTECT, related_name="+", to="registry.canary"
            ),
        ),
        migrations.CreateModel(
            name="CanaryTally",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("is_new", models.BooleanField()),
                ("caller", models.CharField(max_length=128)),
                ("user_group", models.SmallIntegerField()),
                ("band", models.SmallIntegerField()),
                ("calls", models.BigIntegerField()),
                ("failures", models.BigIntegerField()),
                (
                    "canary",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="tallies",
                        to="registry.canary",
                    ),
                ),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(
                        fields=("canary", "is_new", "caller", "user_group", "band"),
                        name="canary_tally_per_group",
                    )
                ],
            },
        ),
    ]
