"""Read-only queries on PostgreSQL."""

import contextlib
import functools
import math
import os
import re
import socket
import threading
import time
from collections.abc import Generator, Iterator
from datetime import date, datetime
from typing import Any, cast

import psycopg
from django.db import connection as own_connection
from psycopg.types.json import Jsonb
from psycopg.types.numeric import Int4
from psycopg.types.string import TextLoader

from executor.connections import placeholders
from executor.connections.engines.base import OWN_DATABASE
from executor.connections.engines.lists import ListSyntax, expand_lists
from executor.connections.engines.rows import collect_rows, query_failure
from executor.connections.open_connection import OpenConnection
from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import Failure, too_big_a_result
from executor.storage.group_commit import release_connection

PsycopgConnection = psycopg.Connection[tuple[Any, ...]]

PROBE_QUERY = "SELECT current_setting('is_superuser') AS super"
UNKNOWN_WORD = re.compile(
    r'syntax error at or near "([^"]+)"|(?:column|relation|function) "?([^\s"(]+)\S* does not exist'
)

_CURSOR_NAME = "toolcrib"
_BATCH_ROWS = 100
# The driver takes in a whole row, of up to a gigabyte, before it can be refused. So the database measures each row,
# and sends NULLs in place of one that is too large. The first column tells the two apart.
_WITH_SIZE_CHECK = """WITH toolcrib_rows AS MATERIALIZED (
{query}
) SELECT fitting.* FROM toolcrib_rows LEFT JOIN LATERAL (
    SELECT true, toolcrib_rows.* WHERE octet_length(ROW(toolcrib_rows.*)::text) <= {max_bytes} OFFSET 0
) AS fitting ON true"""
# Classes of SQLSTATE: none, connection, rollback, resources, operator intervention and system error.
_UNREACHABLE_CLASSES = ("", "08", "40", "53", "57", "58")
# PostgreSQL refuses a statement that is not one SELECT with one of these.
_NOT_A_SELECT_STATES = ("42601", "0A000", "25006", "42P11")
_LISTS = ListSyntax("= ANY('{}')", "<> ALL('{}')")
_GRACE_SECONDS = 0.5
_IDENTITY_QUERY = "SELECT current_database(), (SELECT system_identifier FROM pg_control_system())"


class _OwnDatabaseError(Exception):
    """The server turned out to hold Toolcrib's own database."""


def describe_probe(row: dict[str, Any]) -> str:
    if row["super"] == "on":
        return (
            "Connected. Its user is a superuser, who can read the server's files; use one with fewer rights."
        )
    return "Connected."


def url_problem(connection: OpenConnection) -> str | None:
    url = connection.url
    authority, _, rest = url.partition("://")[2].partition("/")
    user_and_host, _, early_query = authority.partition("?")
    if user_and_host.count("@") > 1 or "@" in early_query + rest.partition("?")[0]:
        return "It is unclear where the password ends. Percent-encode any @, / or ? in the user and password."
    try:
        if _may_be_own_database(url):
            # A server that is down is no reason to refuse, since every later connect checks again.
            with contextlib.suppress(psycopg.Error, TimeoutError):
                _connect(connection, Deadline(2)).close()
    except _OwnDatabaseError:
        return f"Cannot be used: {OWN_DATABASE}"
    except (psycopg.ProgrammingError, UnicodeError):  # The driver's message may quote the password.
        return "Not a valid PostgreSQL URL. Check its options, and percent-encode special characters."
    return None


def _connect_options(url: str) -> dict[str, Any]:
    """Parses the URL, or raises psycopg.ProgrammingError. Toolcrib's own PGPASSWORD and .pgpass are never used."""
    given = psycopg.conninfo.conninfo_to_dict(re.sub(r"^[^:]+", "postgresql", url))
    return {"password": "", "application_name": "toolcrib"} | given | {"passfile": os.devnull + "/none"}


@functools.cache
def _own_identity() -> tuple[Any, ...] | None:
    """Returns the name of Toolcrib's own database and the id of its cluster, or None if that is not PostgreSQL."""
    if own_connection.vendor != "postgresql":
        return None
    try:
        with own_connection.cursor() as cursor:
            cursor.execute(_IDENTITY_QUERY)
            return tuple(cursor.fetchone())
    finally:
        release_connection()


def _may_be_own_database(url: str) -> bool:
    options = _connect_options(url)
    name = options.get("dbname") or options.get("user")
    return own_connection.vendor == "postgresql" and name in (None, own_connection.settings_dict["NAME"])


class _DateLoader(TextLoader):
    """Loads dates and timestamps, and keeps as text those that Python cannot hold."""

    def load(self, data: Any) -> Any:
        text = str(super().load(data))
        try:
            return (datetime if " " in text else date).fromisoformat(text)
        except ValueError:  # Such as infinity.
            return text


def _connect(connection: OpenConnection, deadline: Deadline) -> PsycopgConnection:
    """Connects, and asks the server whether it is Toolcrib's own, because one database can have many addresses."""
    own = _own_identity()
    options = _connect_options(connection.url)
    options["connect_timeout"] = min(5, math.ceil(deadline.remaining()))
    database = psycopg.connect(autocommit=True, prepare_threshold=None, **options)
    for name in ("date", "timestamp", "timestamptz"):
        database.adapters.register_loader(name, _DateLoader)
    database.adapters.register_loader("interval", TextLoader)  # A timedelta would turn months into 30 days.
    try:
        with _interrupted_at(deadline, database):
            database.execute("SET IntervalStyle = iso_8601; SET DateStyle = ISO")
            if own and database.info.dbname == own[0] and database.execute(_IDENTITY_QUERY).fetchone() == own:
                raise _OwnDatabaseError
    except BaseException:
        database.close()
        raise
    return database


@contextlib.contextmanager
def _interrupted_at(deadline: Deadline, database: PsycopgConnection) -> Iterator[None]:
    """Cancels the query once the deadline has passed, and shuts the socket if that does not help.

    statement_timeout normally ends the query. This covers a changed timeout, a frozen server and a lost client.
    """

    finished = threading.Event()

    def watch() -> None:
        while not finished.wait(0.2):
            if deadline.cancelled or time.monotonic() > deadline.expires_at + _GRACE_SECONDS:
                with contextlib.suppress(psycopg.Error, OSError):
                    database.cancel_safe(timeout=1)
                if not finished.wait(_GRACE_SECONDS):
                    with (
                        contextlib.suppress(psycopg.Error, OSError),
                        socket.socket(fileno=os.dup(database.fileno())) as raw,
                    ):
                        raw.shutdown(socket.SHUT_RDWR)
                return

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()


def _with_numbered_parameters(query: str, values: dict[str, Any]) -> tuple[str, list[Any]]:
    """Returns the query with $1 in place of :name, and the values in the order of their numbers."""
    positions: dict[tuple[str, bool], int] = {}

    def placeholder(use: placeholders.Use) -> str:
        name, null_test = use.name, bool(re.match(r"\s+IS\s+(?:NOT\s+)?NULL\b", use.after, re.IGNORECASE))
        # PostgreSQL cannot infer a type from `:x IS NULL`, the usual way to write an optional filter.
        number = positions.setdefault((name, null_test), len(positions) + 1)
        return f"${number}::boolean" if null_test else f"${number}"

    text = placeholders.rewrite(query, placeholder)
    parameters = []
    for name, null_test in positions:
        if null_test:
            parameters.append(None if values[name] is None else True)
        else:
            parameters.append(_to_parameter(values[name]))
    return text, parameters


def _to_parameter(value: Any) -> Any:
    if type(value) is int and abs(value) < 2**31:
        return Int4(value)  # The driver would choose smallint, which overflows in `:page * :size`.
    if isinstance(value, dict) or (isinstance(value, list) and any(isinstance(item, dict) for item in value)):
        return Jsonb(value)
    if isinstance(value, list) and any(isinstance(item, float) for item in value):
        return [float(item) if type(item) is int else item for item in value]
    return value


def _run_query(
    database: PsycopgConnection, text: str, parameters: list[Any], max_rows: int
) -> list[dict[str, Any]]:
    query = placeholders.without_final_semicolon(text)
    checked = _WITH_SIZE_CHECK.format(query=query, max_bytes=config.max_upstream_bytes)
    # A cursor can only be declared for a single SELECT or VALUES, and sends rows as they are asked for.
    with psycopg.RawServerCursor(database, _CURSOR_NAME) as cursor:
        try:
            cursor.execute(checked.encode(), parameters)
        except (psycopg.errors.SyntaxError, psycopg.errors.FeatureNotSupported):
            # The complaint may be about the words around the query, so ask for one about the query alone.
            database.execute("ROLLBACK; BEGIN READ ONLY")
            cursor.execute(text.encode(), parameters)
            raise
        _, *columns = (column.name for column in cursor.description or ())
        with contextlib.closing(_fetch_rows(database, max_rows)) as rows:
            return collect_rows(columns, rows)


def _fetch_rows(database: PsycopgConnection, max_rows: int) -> Generator[list[Any], None, None]:
    """Yields the cursor's rows. They are asked for in batches, but the driver holds only one at a time."""
    fetched = 0
    while fetched < max_rows:
        wanted = min(fetched + _BATCH_ROWS, max_rows)
        statement = f"FETCH {wanted - fetched} FROM {_CURSOR_NAME}".encode()
        # The stream holds the session's lock until it is closed.
        with contextlib.closing(
            cast(Generator[Any, None, None], database.cursor().stream(statement))
        ) as batch:
            for fits, *row in batch:
                if not fits:
                    raise too_big_a_result(config.max_result_bytes)
                fetched += 1
                yield row
        if fetched < wanted:
            return


def _begin_read_only(connection: OpenConnection, deadline: Deadline) -> PsycopgConnection:
    """Returns a pooled or new session in which a read-only transaction has begun."""
    while True:
        pooled: PsycopgConnection | None = connection.pool.take()
        database = pooled or _connect(connection, deadline)
        try:
            with _interrupted_at(deadline, database):
                milliseconds = math.ceil(deadline.remaining() * 1000)
                database.execute(f"BEGIN READ ONLY; SET LOCAL statement_timeout = {milliseconds}".encode())
            return database
        except BaseException as error:
            database.close()
            if not (pooled and isinstance(error, psycopg.Error)):  # A restart breaks pooled sessions.
                raise


def fetch(
    connection: OpenConnection, query: str, values: dict[str, Any], max_rows: int, deadline: Deadline
) -> list[dict[str, Any]]:
    text, parameters = _with_numbered_parameters(*expand_lists(query, values, _LISTS))
    try:
        database = _begin_read_only(connection, deadline)
    except _OwnDatabaseError:
        raise connection.misconfigured(OWN_DATABASE) from None
    except psycopg.Error as error:
        raise connection.unreachable(str(error)) from None
    try:
        with _interrupted_at(deadline, database):
            try:
                return _run_query(database, text, parameters, max_rows)
            finally:
                with contextlib.suppress(psycopg.Error):
                    database.execute("ROLLBACK; SELECT pg_advisory_unlock_all()")
    except psycopg.Error as error:
        if deadline.passed or isinstance(error, psycopg.errors.QueryCanceled):
            raise TimeoutError from None
        raise _failure(connection, error) from None
    finally:
        if database.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
            connection.pool.put_back(database)
        else:
            database.close()


def _failure(connection: OpenConnection, error: psycopg.Error) -> Failure:
    state = error.sqlstate or ""
    if isinstance(error, psycopg.OperationalError) and state[:2] in _UNREACHABLE_CLASSES:
        return connection.unreachable(str(error))
    message = " ".join(filter(None, [f"{error.diag.message_primary or error}.", error.diag.message_hint]))
    if state in _NOT_A_SELECT_STATES:
        message += " It must be one SELECT that only reads."
    return query_failure(message, bad_value=isinstance(error, psycopg.DataError))
