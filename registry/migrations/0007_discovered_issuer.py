from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("registry", "0006_call_attachments")]

    operations = [
        migrations.CreateModel(
            "DiscoveredIssuer",
            [
                ("key", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("connection_name", models.CharField(max_length=64)),
                ("issuer", models.TextField()),
            ],
        )
    ]
