"""Pydantic's models and types, for a deployment's functions. Nothing here applies until their code imports it."""

import functools
import json
import sys
from typing import Any


def _pydantic() -> Any:
    return sys.modules.get("pydantic")


def is_foreign(origin: Any) -> bool:
    return _pydantic() is not None and hasattr(origin, "__get_pydantic_core_schema__")


def is_field(item: Any) -> bool:
    return _pydantic() is not None and type(item).__name__ == "FieldInfo"


@functools.cache
def _adapter(origin: Any) -> Any:
    return _pydantic().TypeAdapter(origin)


def schema_of(origin: Any, definitions: dict[str, Any]) -> dict[str, Any]:
    schema: dict[str, Any] = _adapter(origin).json_schema()
    for name, definition in schema.pop("$defs", {}).items():
        if definitions.setdefault(name, definition) != definition:
            raise TypeError(f"two different classes are named {name}; rename one")
    return schema


def validate(origin: Any, value: Any) -> Any:
    """Raises ValueError(steps, message) for the first problem. Pydantic's own text would quote the value."""
    try:
        return _adapter(origin).validate_json(json.dumps(value))
    except _pydantic().ValidationError as error:
        first = error.errors()[0]
        raise ValueError(first["loc"], first["msg"]) from None


def plain(value: Any) -> Any:
    """A model as a dict, or a Pydantic type as text; otherwise the value itself."""
    if _pydantic() is None or isinstance(value, type):
        return value
    if isinstance(value, _pydantic().BaseModel):
        return value.model_dump(by_alias=True)
    return str(value) if type(value).__module__.startswith("pydantic") else value
