from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("registry", "0003_superseded_records")]

    operations = [
        migrations.CreateModel(
            name="Overload",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("minute", models.DateTimeField()),
                ("caller", models.CharField(blank=True, max_length=128)),
                ("requests", models.BigIntegerField()),
                ("calls", models.BigIntegerField()),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("minute", "caller"), name="overload_per_minute")
                ],
            },
        ),
    ]
