"""Support for Pydantic's models and types in tools.

This module never imports Pydantic. It does nothing until a tool's code or its environment has imported it.
"""

import functools
import json
import sys
from typing import Any


class Invalid(ValueError):
    """The first problem that Pydantic found in a value."""

    def __init__(self, path: tuple[str | int, ...], message: str) -> None:
        super().__init__(message)
        self.path = path


def _pydantic() -> Any:
    return sys.modules.get("pydantic")


def is_pydantic_type(origin: Any) -> bool:
    """Return whether Pydantic knows how to describe and validate this type."""
    return _pydantic() is not None and hasattr(origin, "__get_pydantic_core_schema__")


def is_field(item: Any) -> bool:
    return _pydantic() is not None and type(item).__name__ == "FieldInfo"


@functools.cache
def _adapter(origin: Any) -> Any:
    return _pydantic().TypeAdapter(origin)


def schema_of(origin: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    """Return a type's schema, and move the schemas that it refers to into `definitions`."""
    schema: dict[str, Any] = _adapter(origin).json_schema()
    for name, definition in schema.pop("$defs", {}).items():
        if definitions.setdefault(name, definition) != definition:
            raise TypeError(f"two different classes are named {name}; rename one")
    return schema


@functools.cache
def _shows_names_for_paths(origin: Any) -> bool:
    """Pydantic's schema shows a field with an AliasPath under its own name, which it would then ignore."""
    pending = [_adapter(origin).core_schema]
    while pending:
        part = pending.pop()
        if isinstance(part, list | tuple):
            pending += part
        elif isinstance(part, dict):
            alias = part.get("validation_alias")
            if isinstance(alias, list) and not any(
                isinstance(path, list) and len(path) == 1 for path in alias
            ):
                return True
            pending += part.values()
    return False


def forget_types() -> None:
    """Stored code defines its classes anew for each call, so the caches would only grow."""
    _adapter.cache_clear()
    _shows_names_for_paths.cache_clear()


def validate(origin: Any, value: Any) -> Any:
    """Convert a JSON value to the type. Raises Invalid, because Pydantic's own error would quote the value."""
    options = {"by_name": True} if _shows_names_for_paths(origin) else {}
    try:
        return _adapter(origin).validate_json(json.dumps(value), **options)
    except _pydantic().ValidationError as error:
        first = error.errors()[0]
        raise Invalid(first["loc"], first["msg"]) from None


def construct(record: Any, fields: dict[str, Any]) -> Any:
    """Call a class with its fields by name. A Pydantic dataclass would ignore those that have an alias."""
    declared = getattr(record, "__pydantic_fields__", {})
    if any(field.validation_alias for field in declared.values()):
        return _adapter(record).validate_python(fields, strict=False, by_alias=False, by_name=True)
    return record(**fields)


def to_plain_value(value: Any) -> Any:
    """Return a model as a dict, any other Pydantic value as text, and everything else unchanged."""
    if _pydantic() is None or isinstance(value, type):
        return value
    if isinstance(value, _pydantic().BaseModel):
        return value.model_dump(by_alias=True)
    return str(value) if type(value).__module__.startswith("pydantic") else value
