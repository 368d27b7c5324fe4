from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("registry", "0017_canaries")]

    operations = [
        migrations.AddField(
            "tool", "isolation", models.CharField(db_default="user", default="user", max_length=8)
        ),
    ]
