"""Custom model fields."""

from typing import Any

from django.db import models

from registry import jsontext


class JSONTextField(models.Field):
    """JSON in a text column. PostgreSQL's jsonb would reorder a schema's properties and refuse NUL."""

    def get_internal_type(self) -> str:
        return "TextField"

    def from_db_value(self, value: str | None, *_: object) -> Any:
        return None if value is None else jsontext.loads(value)

    def get_prep_value(self, value: Any) -> str:
        return jsontext.dumps(value)

    def get_db_prep_save(self, value: Any, connection: Any) -> Any:
        """Store None as the JSON text "null", and pass an SQL expression on unchanged."""
        return value if hasattr(value, "as_sql") else self.get_prep_value(value)
