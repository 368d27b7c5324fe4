"""The one way that a Python value becomes JSON. A sandbox worker imports this."""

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
    """`depth` is how many more levels of nesting are allowed."""
    kind = type(value)
    if kind is str or kind is int or kind is bool or value is None:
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
    if kind is not dict and kind is not list and (plain := pydantic_types.plain(value)) is not value:
        return to_json(plain, depth)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return _object(value, depth - 1)
    if isinstance(value, Set):
        return _in_stable_order([to_json(item, depth - 1) for item in value])
    if isinstance(value, Iterable) and not isinstance(value, type):
        return [to_json(item, depth - 1) for item in value]
    raise NotJSON(f"it holds a {kind.__name__}; return a dict, a list, a dataclass or a plain value")


def _object(mapping: Mapping[Any, Any], depth: int) -> dict[str, Any]:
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
    sign, duration = ("-", -duration) if duration < timedelta() else ("", duration)
    minutes, seconds = divmod(duration.seconds, 60)
    hours, minutes = divmod(minutes, 60)
    exact_seconds = f"{seconds}.{duration.microseconds:06}".rstrip("0").rstrip(".")
    clock = f"{hours}H" if hours else ""
    # RFC 3339 lets no unit be skipped between two others.
    if minutes or (hours and exact_seconds != "0"):
        clock += f"{minutes}M"
    if exact_seconds != "0" or not duration:
        clock += f"{exact_seconds}S"
    return sign + "P" + (f"{duration.days}D" if duration.days else "") + (f"T{clock}" if clock else "")
