"""Reads the values of MySQL and MariaDB. One that JSON has no form for stays the text that their client shows."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

from pymysql.constants import FIELD_TYPE

from executor.connections.engines.json_cells import load_json
from executor.connections.engines.mysql_adapter import Column
from executor.connections.engines.mysql_sessions import Session
from executor.connections.engines.rows import query_failure

_INTEGERS = (
    FIELD_TYPE.TINY,
    FIELD_TYPE.SHORT,
    FIELD_TYPE.INT24,
    FIELD_TYPE.LONG,
    FIELD_TYPE.LONGLONG,
    FIELD_TYPE.YEAR,
)
# The server calls these binary too, though it sends them as text.
_SHOWN_AS_TEXT = (
    FIELD_TYPE.DECIMAL,
    FIELD_TYPE.NEWDECIMAL,
    FIELD_TYPE.DATE,
    FIELD_TYPE.NEWDATE,
    FIELD_TYPE.TIME,
)


def read_rows(session: Session) -> Iterator[list[Any]]:
    """Yields the rows of the statement that has just been sent, as they arrive."""
    readers = [_reader(column, session) for column in session.client.columns]
    for row in iter(session.client.next_row, None):
        yield [None if cell is None else read(cell) for read, cell in zip(readers, row, strict=True)]


def _reader(column: Column, session: Session) -> Callable[[bytes], Any]:
    code = column.type_code
    if code in _INTEGERS:
        return int
    if code in (FIELD_TYPE.FLOAT, FIELD_TYPE.DOUBLE):
        return float
    if code == FIELD_TYPE.BIT:
        # For an expression such as MAX(flags), the server sends digits or bits, and does not say which.
        if not column.is_stored:
            raise query_failure(f"{column.name} is a BIT expression. Add + 0 to it.", bad_value=False)
        return int.from_bytes
    if code == FIELD_TYPE.JSON or column.is_marked_json:
        return _json
    if code in (FIELD_TYPE.DATETIME, FIELD_TYPE.TIMESTAMP):
        return functools.partial(_moment, session.utc_offset if code == FIELD_TYPE.TIMESTAMP else "")
    return bytes if column.is_binary and code not in _SHOWN_AS_TEXT else _text


def _text(cell: bytes) -> str:
    return cell.decode(errors="replace")


def _json(cell: bytes) -> Any:
    with contextlib.suppress(ValueError):  # MariaDB's check of JSON can be switched off.
        return load_json(_text(cell))
    return _text(cell)


def _moment(utc_offset: str, cell: bytes) -> datetime | str:
    with contextlib.suppress(ValueError):  # A date may be zero, or have a zero in it.
        return datetime.fromisoformat(_text(cell) + utc_offset)
    return _text(cell)
