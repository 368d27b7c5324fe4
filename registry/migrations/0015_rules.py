from django.db import migrations, models

import registry.fields


class Migration(migrations.Migration):
    dependencies = [
        ("registry", "0014_webhooks"),
    ]

    operations = [
        migrations.CreateModel(
            name="RecentTag",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "key", "tag", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("key", models.CharField(max_length=64)),
                ("tag", models.TextField()),
                ("expires_at", models.FloatField(db_index=True)),
            ],
        ),
        migrations.AddField(
            model_name="approval",
            name="rules",
            field=registry.fields.JSONTextField(db_default=[], default=list),
        ),
        # The JSON field would fill the existing rows with the text "null", which their signatures do not cover.
        migrations.SeparateDatabaseAndState(
            database_operations=[migrations.AddField("callrecord", "rules", models.TextField(null=True))],
            state_operations=[
                migrations.AddField("callrecord", "rules", registry.fields.JSONTextField(null=True))
            ],
        ),
        migrations.AddField(
            model_name="tool",
            name="rules",
            field=registry.fields.JSONTextField(db_default=[], default=list),
        ),
    ]
