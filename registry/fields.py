"""Custom model fields."""

from dataclasses import dataclass
from typing import Any

from django.db import models

from registry import jsontext

_MAX_DEPTH = 200  # Formatting a value that is nested more deeply could overflow the stack.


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


@dataclass(frozen=True)
class Unreadable:
    """Stands for the value of a column that does not hold JSON."""

    stored: object


class LogJSONField(JSONTextField):
    """A JSON column of the audit log. A damaged value is read as `Unreadable`, so that the other rows can be read."""

    def from_db_value(self, value: object, *_: object) -> Any:
        return None if value is None else parse_log_json(value)

    def deconstruct(self) -> Any:
        """Migrations see a `JSONTextField`. The column is the same, and SQLite would copy the log to alter it."""
        name, _, arguments, options = super().deconstruct()
        return name, "registry.fields.JSONTextField", arguments, options


def parse_log_json(stored: object) -> Any:
    """Return the value, or `Unreadable` if a page or an export could not show it."""
    if not isinstance(stored, str):  # In SQLite, any column may hold bytes.
        return Unreadable(stored)
    try:
        parsed = jsontext.loads(stored)
        jsontext.dumps(parsed).encode()  # This refuses NaN, infinity and half of a surrogate pair.
    except (ValueError, RecursionError):
        return Unreadable(stored)
    may_be_deep = stored.count("[") + stored.count("{") > _MAX_DEPTH
    return Unreadable(stored) if may_be_deep and _is_too_deep(parsed) else parsed


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(_MAX_DEPTH):
        containers = [
            each.values() if isinstance(each, dict) else each
            for each in level
            if isinstance(each, dict | list)
        ]
        level = [item for container in containers for item in container]
        if not level:
            return False
    return True
