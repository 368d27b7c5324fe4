from django.db import migrations

import registry.fields


class Migration(migrations.Migration):
    dependencies = [("registry", "0015_rules")]

    operations = [
        migrations.AddField("tool", "redact", registry.fields.JSONTextField(db_default={}, default=dict)),
    ]
