"""Encodes a request's body as JSON."""

import base64
import dataclasses
import enum
import json
from collections.abc import Mapping, Set
from datetime import date, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from toolcrib.client.files import FileLike, as_argument


def encode(body: Mapping[str, Any]) -> bytes:
    """Raises TypeError or ValueError for a value that has no JSON form."""
    text = json.dumps(body, default=_plain_value, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
    return text.encode("utf-8", "backslashreplace")  # A lone surrogate becomes its JSON escape.


def _plain_value(value: Any) -> Any:
    if isinstance(value, FileLike) and isinstance(value.data, bytes):
        return as_argument(value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal | UUID):
        return str(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(value).decode()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Set):  # An approval and an idempotency key need the same order in every process.
        return sorted(value, key=lambda item: json.dumps(item, default=_plain_value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    raise TypeError(
        f"The arguments hold a {type(value).__name__}, which cannot be sent as JSON. "
        "Convert it, or for a file, use toolcrib.client.Attachment."
    )
