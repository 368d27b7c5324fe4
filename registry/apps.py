"""Lets SQLite return a row even if a value in it is damaged. PostgreSQL refuses to store such a value."""

import functools
import sqlite3
from datetime import datetime
from typing import Any

from django.apps import AppConfig
from django.db.backends.signals import connection_created
from django.utils.dateparse import parse_datetime


class RegistryConfig(AppConfig):
    name = "registry"

    def ready(self) -> None:
        connection_created.connect(_tolerate_damaged_values)


def _tolerate_damaged_values(connection: Any, **_: object) -> None:
    """By default, text that is not UTF-8, or a date that does not exist, fails the whole query."""
    if connection.vendor == "sqlite":
        connection.connection.text_factory = _decode
        sqlite3.register_converter("datetime", _parse_time)


_decode = functools.partial(str, encoding="utf-8", errors="surrogateescape")


def _parse_time(stored: bytes) -> datetime | None:
    try:
        return parse_datetime(stored.decode())
    except ValueError:
        return None
