from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("registry", "0004_overload")]

    # Each has a default in the database, so that a server of the earlier release can still add a row.
    operations = [
        migrations.AddField("approval", "host", models.CharField(blank=True, db_default="", max_length=300)),
        migrations.AddField("approval", "pinned", models.BooleanField(db_default=False)),
        migrations.AddField(
            "approval", "only_role", models.CharField(blank=True, db_default="", max_length=64)
        ),
        migrations.AddField("approval", "definition", models.TextField(blank=True, db_default="")),
        migrations.AddField("approval", "out_of_date", models.TextField(blank=True, db_default="")),
    ]
