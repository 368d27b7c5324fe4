from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("registry", "0018_isolation")]

    operations = [
        migrations.AddField(
            model_name="canary", name="window", field=models.PositiveIntegerField(db_default=0, default=0)
        ),
        migrations.AddField(model_name="canary", name="before_window", field=models.JSONField(null=True)),
    ]
