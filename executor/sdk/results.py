"""Converts what a tool returns to JSON values. A sandbox worker imports this, so it must not need Django."""

import base64
import dataclasses
import enum
import json
import math
from collections.abc import Iterable, Mapping, Set
from datetime import date, time, timedelta, tzinfo
from decimal import Decimal
from fractions import Fraction
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from typing import Any
from uuid import UUID

from executor.sdk import pydantic_types


class NotJSON(ValueError):
    pass


def to_json(value: Any, depth: int) -> Any:
    """Convert a value to dicts, lists and scalars, or raise NotJSON. `depth` is the nesting still allowed."""
    value_type = type(value)
    if value_type is str or value_type is int or value_type is bool or value is None:
        return value
    if isinstance(value, enum.Enum):
        return to_json(value.value, depth)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else json.dumps(float(value))
    if isinstance(value, int):
        return int(value)
    if isinstance(
        value,
        str | Decimal | Fraction | UUID | tzinfo | IPv4Address | IPv6Address | IPv4Network | IPv6Network,
    ):
        return str(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return iso_duration(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(value).decode()
    if depth <= 0:
        raise NotJSON("it is nested too deeply, or contains itself")
    if (
        value_type is not dict
        and value_type is not list
        and (plain := pydantic_types.to_plain_value(value)) is not value
    ):
        return to_json(plain, depth)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return _mapping_to_json(value, depth - 1)
    if isinstance(value, Set):
        return _in_stable_order([to_json(item, depth - 1) for item in value])
    if isinstance(value, Iterable) and not isinstance(value, type):
        return [to_json(item, depth - 1) for item in value]
    raise NotJSON(f"it holds a {value_type.__name__}; return a dict, a list, a dataclass or a plain value")


def _mapping_to_json(mapping: Mapping[Any, Any], depth: int) -> dict[str, Any]:
    converted = {}
    for key, item in mapping.items():
        name = to_json(key, depth)
        if not isinstance(name, str):
            name = json.dumps(name, ensure_ascii=False)
        if name in converted:
            raise NotJSON(f"two of its keys both become {name!r}")
        converted[name] = to_json(item, depth)
    return converted


def _in_stable_order(items: list[Any]) -> list[Any]:
    try:
        return sorted(items)
    except TypeError:
        return sorted(items, key=json.dumps)


def iso_duration(duration: timedelta) -> str:
    """Write a duration in ISO 8601 form, such as P1DT2H30M."""
    sign = "-" if duration < timedelta() else ""
    duration = abs(duration)
    minutes, seconds = divmod(duration.seconds, 60)
    hours, minutes = divmod(minutes, 60)
    exact_seconds = f"{seconds}.{duration.microseconds:06}".rstrip("0").rstrip(".")
    time_part = f"{hours}H" if hours else ""
    # RFC 3339 lets no unit be skipped between two others.
    if minutes or (hours and exact_seconds != "0"):
        time_part += f"{minutes}M"
    if exact_seconds != "0" or not duration:
        time_part += f"{exact_seconds}S"
    date_part = f"{duration.days}D" if duration.days else ""
    return f"{sign}P{date_part}T{time_part}" if time_part else f"{sign}P{date_part}"
