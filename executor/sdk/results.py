"""Converts what a tool returns to JSON values. A sandbox worker imports this, so it must not need Django."""

import base64
import dataclasses
import enum
import io
import json
import math
from collections import UserString
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set, ValuesView
from datetime import date, time, timedelta, tzinfo
from decimal import Decimal
from fractions import Fraction
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from typing import Any
from uuid import UUID

from executor.sdk import data_frames, pydantic_types
from executor.sdk.durations import iso_duration
from executor.sdk.files import File


class NotJSON(ValueError):
    pass


def to_json(value: Any, depth: int) -> Any:
    """Convert a value to dicts, lists, scalars and files, or raise NotJSON. `depth` is the nesting still allowed."""
    value_type = type(value)
    if value_type is str or value_type is int or value_type is bool or value is None:
        return value
    if isinstance(value, File):
        return value
    if isinstance(value, enum.Enum):
        return to_json(value.value, depth)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else json.dumps(float(value))
    if isinstance(value, int):
        return int(value)
    if isinstance(
        value,
        str
        | UserString
        | Decimal
        | Fraction
        | UUID
        | tzinfo
        | IPv4Address
        | IPv6Address
        | IPv4Network
        | IPv6Network,
    ):
        return str(value)
    # This comes before dates, because pandas makes its missing time a subclass of datetime.
    if value_type is not dict and value_type is not list and (plain := _from_library(value)) is not value:
        return to_json(plain, depth)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return iso_duration(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(value).decode()
    if depth <= 0:
        raise NotJSON("it is nested too deeply, or contains itself")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return _mapping_to_json(value, depth - 1)
    if isinstance(value, Set):
        return _in_stable_order([to_json(item, depth - 1) for item in value])
    if isinstance(value, io.IOBase):  # It would yield only the lines after its position, often none.
        raise NotJSON(f"it holds a {value_type.__name__}; return its content, from getvalue() or read()")
    if isinstance(value, Sequence | Iterator | ValuesView):
        return [to_json(item, depth - 1) for item in value]
    advice = "return a dict, a list, a dataclass or a plain value"
    if hasattr(value_type, "savefig"):
        advice = 'call savefig(buffer) with an io.BytesIO, and return toolcrib.Image(buffer.getvalue(), "image/png")'
    if isinstance(
        value, Iterable
    ):  # What it yields may be only a part of it, such as a table's column names.
        advice += ", or list(x) if its items are all that you mean"
    raise NotJSON(f"it holds a {value_type.__name__}; {advice}")


def _from_library(value: Any) -> Any:
    try:
        return data_frames.to_plain_value(pydantic_types.to_plain_value(value))
    except data_frames.Unconvertible as error:
        raise NotJSON(str(error)) from None


def _mapping_to_json(mapping: Mapping[Any, Any], depth: int) -> dict[str, Any]:
    converted = {}
    for key, item in mapping.items():
        name = to_json(key, depth)
        if not isinstance(name, str):
            name = json.dumps(name, ensure_ascii=False, default=_refuse_as_key)
        if name in converted:
            raise NotJSON(f"two of its keys both become {name!r}")
        converted[name] = to_json(item, depth)
    return converted


def _refuse_as_key(file: File) -> None:
    raise NotJSON("one of its keys holds a file; make that a value")


def _in_stable_order(items: list[Any]) -> list[Any]:
    try:
        return sorted(items)
    except TypeError:
        return sorted(items, key=lambda item: json.dumps(item, default=File.summary))
