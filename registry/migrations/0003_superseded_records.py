from django.db import migrations, models

import registry.fields


class Migration(migrations.Migration):
    dependencies = [("registry", "0002_caller_session_epoch")]

    operations = [
        migrations.AddField(
            model_name="callrecord",
            name="superseded",
            field=registry.fields.JSONTextField(null=True),
        ),
        migrations.AddIndex(
            model_name="callrecord",
            index=models.Index(
                condition=models.Q(("superseded__isnull", False)), fields=["id"], name="call_superseding"
            ),
        ),
    ]
