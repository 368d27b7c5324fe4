from django.db import migrations, models

import registry.fields


class Migration(migrations.Migration):
    dependencies = [("registry", "0005_approval_context")]

    operations = [
        # The JSON field would fill the existing rows with the text "null", which their signatures do not cover.
        migrations.SeparateDatabaseAndState(
            database_operations=[
                migrations.AddField("callrecord", "attachments", models.TextField(null=True))
            ],
            state_operations=[
                migrations.AddField("callrecord", "attachments", registry.fields.JSONTextField(null=True))
            ],
        ),
    ]
