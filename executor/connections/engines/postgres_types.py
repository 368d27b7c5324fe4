"""Reads PostgreSQL's values. One that JSON has no form for stays the text that psql shows."""

from datetime import date, datetime, time
from typing import Any, NamedTuple

import psycopg
from psycopg.adapt import Loader
from psycopg.pq import Format
from psycopg.types import TypeInfo
from psycopg.types.array import register_array
from psycopg.types.composite import RecordLoader
from psycopg.types.string import TextLoader

from executor.connections.engines.json_cells import load_json

Session = psycopg.Connection[tuple[Any, ...]]

# The driver reads these without loss. Its other classes do not: a timedelta would turn months into 30 days.
_LEFT_TO_DRIVER = {"bool", "int2", "int4", "int8", "oid", "float4", "float8", "bytea"}
_LAYOUT_QUERY = """SELECT t.typbasetype, item.oid, item.typdelim FROM pg_catalog.pg_type AS t
    LEFT JOIN pg_catalog.pg_type AS item ON item.typarray = t.oid AND item.oid = t.typelem WHERE t.oid = %s"""


class TypeLayout(NamedTuple):
    oid: int  # For a domain, this is the type that it is made from.
    item_oid: int | None = None  # This is set for an array.
    delimiter: str = ","


class _DateLoader(TextLoader):
    """Loads dates and timestamps, and keeps as text those that Python cannot hold."""

    def load(self, data: Any) -> Any:
        text = str(super().load(data))
        try:
            return (datetime if " " in text else date).fromisoformat(text)
        except ValueError:  # Such as infinity, or a year BC.
            return text


class _TimeLoader(TextLoader):
    def load(self, data: Any) -> Any:
        text = str(super().load(data))
        return text if text.startswith("24") else time.fromisoformat(text)  # Python's days have no 24:00.


class _RowLoader(RecordLoader):
    def load(self, data: Any) -> tuple[Any, ...]:
        return super().load(data) or (None,)  # ROW(NULL) is written as "()".


class _JsonLoader(TextLoader):
    def load(self, data: Any) -> Any:
        return load_json(super().load(data))


_LOADERS: dict[str, type[Loader]] = {
    "date": _DateLoader,
    "timestamp": _DateLoader,
    "timestamptz": _DateLoader,
    "time": _TimeLoader,
    "timetz": _TimeLoader,
    "record": _RowLoader,
    "json": _JsonLoader,
    "jsonb": _JsonLoader,
}


def register_built_in_types(database: Session) -> None:
    for known in psycopg.postgres.types:
        if known.name not in _LEFT_TO_DRIVER:
            database.adapters.register_loader(known.oid, _LOADERS.get(known.name, TextLoader))


def register_type(database: Session, oid: int) -> None:
    """Teaches the session a type that the driver does not know, such as an array of an enum or of a domain."""
    adapters = database.adapters
    if adapters.get_loader(oid, Format.TEXT):
        return
    layout = layout_of(database, oid)
    if layout.item_oid:
        register_type(database, layout.item_oid)
        register_array(TypeInfo("item", layout.item_oid, oid, delimiter=layout.delimiter), database)
    else:
        adapters.register_loader(oid, adapters.get_loader(layout.oid, Format.TEXT) or TextLoader)


def layout_of(database: Session, oid: int) -> TypeLayout:
    if known := psycopg.postgres.types.get(oid):
        return TypeLayout(oid, known.oid if oid == known.array_oid else None, known.delimiter)
    base_oid, item_oid, delimiter = database.execute(_LAYOUT_QUERY, [oid]).fetchone() or (0, None, None)
    return layout_of(database, base_oid) if base_oid else TypeLayout(oid, item_oid, delimiter or ",")
