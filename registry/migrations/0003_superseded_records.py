from django.db import migrations, models

import registry.fields


class Migration(migrations.Migration):
    dependencies = [("registry", "0002_caller_session_epoch")]

    operations = [
        # The JSON field would fill the existing rows with the text "null", which their signatures do not cover.
        migrations.SeparateDatabaseAndState(
            database_operations=[
                migrations.AddField("callrecord", "superseded", models.TextField(null=True))
            ],
            state_operations=[
                migrations.AddField("callrecord", "superseded", registry.fields.JSONTextField(null=True))
            ],
        ),
        migrations.AddIndex(
            model_name="callrecord",
            index=models.Index(
                condition=models.Q(("superseded__isnull", False)), fields=["id"], name="call_superseding"
            ),
        ),
    ]
