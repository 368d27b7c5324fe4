"""Read-only queries on PostgreSQL."""

import contextlib
import functools
import math
import os
import re
import socket
import threading
import time
from collections.abc import Iterator
from datetime import date, datetime
from typing import Any

import psycopg
from django.db import connection as own_connection
from psycopg.types.json import Jsonb
from psycopg.types.numeric import Int4
from psycopg.types.string import TextLoader

from executor.connections import placeholders
from executor.connections.engines.rows import collect, query_failure
from executor.connections.engines.sqlite import OWN_DATABASE
from executor.connections.open_connection import OpenConnection
from executor.core.deadline import Deadline
from executor.core.errors import Failure
from executor.storage.group_commit import release_connection

Connection = psycopg.Connection[tuple[Any, ...]]

_BATCH = 100
_GRACE_SECONDS = 0.5
_SIGNATURE = "SELECT current_database(), (SELECT system_identifier FROM pg_control_system())"


def options_of(url: str) -> dict[str, Any]:
    """Raises psycopg.ProgrammingError. The server's own PGPASSWORD and .pgpass are never lent out."""
    given = psycopg.conninfo.conninfo_to_dict(re.sub(r"^[^:]+", "postgresql", url))
    return {"password": "", "application_name": "toolcrib"} | given | {"passfile": os.devnull + "/none"}


@functools.cache
def _own_signature() -> tuple[Any, ...] | None:
    if own_connection.vendor != "postgresql":
        return None
    try:
        with own_connection.cursor() as cursor:
            cursor.execute(_SIGNATURE)
            return tuple(cursor.fetchone())
    finally:
        release_connection()


def may_be_own_database(url: str) -> bool:
    options = options_of(url)
    name = options.get("dbname") or options.get("user")
    return own_connection.vendor == "postgresql" and name in (None, own_connection.settings_dict["NAME"])


class _MomentLoader(TextLoader):
    def load(self, data: Any) -> Any:
        text = str(super().load(data))
        try:
            return (datetime if " " in text else date).fromisoformat(text)
        except ValueError:  # Such as infinity.
            return text


def _connect(link: OpenConnection, deadline: Deadline) -> Connection:
    """The server is asked who it is, because one database can have many addresses."""
    own = _own_signature()
    options = options_of(link.fields["url"])
    options["connect_timeout"] = min(5, math.ceil(deadline.remaining()))
    connection = psycopg.connect(autocommit=True, prepare_threshold=None, **options)
    for name in ("date", "timestamp", "timestamptz"):
        connection.adapters.register_loader(name, _MomentLoader)
    connection.adapters.register_loader("interval", TextLoader)  # A timedelta would turn months into 30 days.
    try:
        with _stopped_at(deadline, connection):
            connection.execute("SET IntervalStyle = iso_8601; SET DateStyle = ISO")
            if own and connection.info.dbname == own[0] and connection.execute(_SIGNATURE).fetchone() == own:
                raise link.misconfigured(OWN_DATABASE)
    except BaseException:
        connection.close()
        raise
    return connection


@contextlib.contextmanager
def _stopped_at(deadline: Deadline, connection: Connection) -> Iterator[None]:
    """statement_timeout normally ends the query. This covers a changed one, a frozen server and a lost client."""

    over = threading.Event()

    def watch() -> None:
        while not over.wait(0.2):
            if deadline.cancelled or time.monotonic() > deadline.expires_at + _GRACE_SECONDS:
                with contextlib.suppress(psycopg.Error, OSError):
                    connection.cancel_safe(timeout=1)
                if not over.wait(_GRACE_SECONDS):
                    with (
                        contextlib.suppress(psycopg.Error, OSError),
                        socket.socket(fileno=os.dup(connection.fileno())) as raw,
                    ):
                        raw.shutdown(socket.SHUT_RDWR)
                return

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()


def _numbered(query: str, values: dict[str, Any]) -> tuple[str, list[Any]]:
    positions: dict[tuple[str, bool], int] = {}

    def placeholder(name: str, null_test: bool) -> str:
        # PostgreSQL cannot infer a type from `:x IS NULL`, the usual way to write an optional filter.
        number = positions.setdefault((name, null_test), len(positions) + 1)
        return f"${number}::boolean" if null_test else f"${number}"

    text = placeholders.rewrite(query, placeholder)
    return text, [
        (None if values[n] is None else True) if test else _adapted(values[n]) for n, test in positions
    ]


def _adapted(value: Any) -> Any:
    if type(value) is int and abs(value) < 2**31:
        return Int4(value)  # As a literal would be. The driver's smallint overflows in `:page * :size`.
    if isinstance(value, dict) or (isinstance(value, list) and any(isinstance(item, dict) for item in value)):
        return Jsonb(value)
    if isinstance(value, list) and any(isinstance(item, float) for item in value):
        return [float(item) if type(item) is int else item for item in value]
    return value


def _rows(cursor: psycopg.RawServerCursor[Any], most: int) -> Iterator[tuple[Any, ...]]:
    while most > 0:
        batch = cursor.fetchmany(min(most, _BATCH))
        yield from batch
        most = most - _BATCH if len(batch) == _BATCH else 0


def _begin(link: OpenConnection, deadline: Deadline) -> Connection:
    while True:
        kept: Connection | None = link.pool.take()
        connection = kept or _connect(link, deadline)
        try:
            with _stopped_at(deadline, connection):
                milliseconds = math.ceil(deadline.remaining() * 1000)
                connection.execute(f"BEGIN READ ONLY; SET LOCAL statement_timeout = {milliseconds}".encode())
            return connection
        except BaseException as error:
            connection.close()
            if not (kept and isinstance(error, psycopg.Error)):  # A kept one may have outlived a restart.
                raise


def fetch(
    link: OpenConnection, query: str, values: dict[str, Any], most: int, deadline: Deadline
) -> list[dict[str, Any]]:
    text, parameters = _numbered(query, values)
    try:
        connection = _begin(link, deadline)
    except psycopg.Error as error:
        raise link.unreachable(str(error)) from None
    try:
        # A cursor can only be declared for a single SELECT or VALUES, and sends rows as they are asked for.
        with _stopped_at(deadline, connection):
            try:
                with psycopg.RawServerCursor(connection, "toolcrib") as cursor:
                    cursor.execute(text.encode(), parameters)
                    return collect([column.name for column in cursor.description or ()], _rows(cursor, most))
            finally:
                with contextlib.suppress(psycopg.Error):
                    connection.execute("ROLLBACK; SELECT pg_advisory_unlock_all()")
    except psycopg.Error as error:
        if deadline.passed or isinstance(error, psycopg.errors.QueryCanceled):
            raise TimeoutError from None
        raise _failure(link, error) from None
    finally:
        if connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
            link.pool.put_back(connection)
        else:
            connection.close()


def _failure(link: OpenConnection, error: psycopg.Error) -> Failure:
    state = error.sqlstate or ""
    if isinstance(error, psycopg.OperationalError) and state[:2] in ("", "08", "40", "53", "57", "58"):
        return link.unreachable(str(error))
    message = " ".join(filter(None, [f"{error.diag.message_primary or error}.", error.diag.message_hint]))
    if state in ("42601", "0A000", "25006", "42P11"):
        message += " It must be one SELECT that only reads."
    return query_failure(message, bad_value=isinstance(error, psycopg.DataError))
