"""Sessions on PostgreSQL, and the transaction in which everything happens."""

import contextlib
import functools
import math
import os
import re
import socket
from collections.abc import Iterator
from typing import Any

import psycopg
from django.db import connection as own_connection

from executor.connections.engines.base import OWN_DATABASE
from executor.connections.engines.postgres_types import Session, register_built_in_types
from executor.connections.engines.watchdog import watching
from executor.connections.open_connection import OpenConnection
from executor.core.deadline import Deadline
from executor.storage.group_commit import release_connection

# Every setting is local, because a pooler hands the session to another application when the transaction ends.
_BEGIN = """BEGIN {access}; SET LOCAL statement_timeout = {milliseconds};
SET LOCAL IntervalStyle = iso_8601; SET LOCAL DateStyle = ISO; SET LOCAL extra_float_digits = 3;
SAVEPOINT toolcrib"""
_UNLOCK = "SELECT pg_advisory_unlock_all()"
# Classes of SQLSTATE: none, connection, rollback, resources, operator intervention and system error.
_UNREACHABLE_CLASSES = ("", "08", "40", "53", "57", "58")
_IDENTITY_QUERY = "SELECT current_database(), (SELECT system_identifier FROM pg_control_system())"


class _OwnDatabaseError(Exception):
    """The server turned out to hold Toolcrib's own database."""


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
    # Without an encoding, the driver gives the text of a SQL_ASCII database as bytes.
    defaults = {"password": "", "application_name": "toolcrib", "client_encoding": "UTF8"}
    return defaults | given | {"passfile": os.devnull + "/none"}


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


def _connect(connection: OpenConnection, deadline: Deadline) -> Session:
    """Connects, and asks the server whether it is Toolcrib's own, because one database can have many addresses."""
    own = _own_identity()
    options = _connect_options(connection.url)
    options["connect_timeout"] = min(5, math.ceil(deadline.remaining()))
    database = psycopg.connect(autocommit=True, prepare_threshold=None, **options)
    register_built_in_types(database)
    try:
        with _interrupted_at(deadline, database):
            # A pooler may offer the database under another name than the one in the URL.
            is_namesake = own and database.execute("SELECT current_database()").fetchone() == own[:1]
            if is_namesake and database.execute(_IDENTITY_QUERY).fetchone() == own:
                raise _OwnDatabaseError
    except BaseException:
        database.close()
        raise
    return database


def _interrupted_at(deadline: Deadline, database: Session) -> contextlib.AbstractContextManager[None]:
    def cancel() -> None:
        with contextlib.suppress(psycopg.Error, OSError):
            database.cancel_safe(timeout=1)

    def duplicate_socket() -> socket.socket:
        try:
            return socket.socket(fileno=os.dup(database.fileno()))
        except psycopg.Error as error:
            raise OSError from error

    return watching(deadline, cancel, duplicate_socket)


def _begin(connection: OpenConnection, deadline: Deadline, access: str) -> Session:
    """Returns a pooled or new session in which a transaction has begun."""
    while True:
        pooled: Session | None = connection.pool.take()
        database = pooled or _connect(connection, deadline)
        try:
            with _interrupted_at(deadline, database):
                milliseconds = math.ceil(deadline.remaining() * 1000)
                database.execute(_BEGIN.format(access=access, milliseconds=milliseconds).encode())
            return database
        except BaseException as error:
            database.close()
            if not (pooled and isinstance(error, psycopg.Error)):  # A restart breaks pooled sessions.
                raise


@contextlib.contextmanager
def transaction(connection: OpenConnection, deadline: Deadline, *, writes: bool = False) -> Iterator[Session]:
    """Rolls back whatever the block does not commit.

    Raises TimeoutError at the deadline, and a Failure if the server is lost. Other errors are the caller's.
    """
    has_committed = False
    try:
        database = _begin(connection, deadline, "" if writes else "READ ONLY")
    except _OwnDatabaseError:
        raise connection.misconfigured(OWN_DATABASE) from None
    except psycopg.Error as error:
        raise connection.unreachable(str(error)) from None
    try:
        with _interrupted_at(deadline, database):
            try:
                yield database
                has_committed = database.info.transaction_status == psycopg.pq.TransactionStatus.IDLE
            finally:
                # These go in one message, so that a pooler runs both in the same session.
                with contextlib.suppress(psycopg.Error):
                    database.execute(_UNLOCK if has_committed else f"ROLLBACK; {_UNLOCK}")
    except psycopg.Error as error:
        if deadline.passed or isinstance(error, psycopg.errors.QueryCanceled):
            raise TimeoutError from None
        if isinstance(error, psycopg.OperationalError) and (error.sqlstate or "")[:2] in _UNREACHABLE_CLASSES:
            raise connection.unreachable(str(error)) from None
        raise
    finally:
        # A commit keeps any setting or temporary table that a trigger made, which must not reach the next caller.
        if database.info.transaction_status == psycopg.pq.TransactionStatus.IDLE and not has_committed:
            connection.pool.put_back(database)
        else:
            database.close()


def recover(database: Session) -> None:
    """Makes the transaction usable again after an error, with its settings and its time limit."""
    database.execute("ROLLBACK TO toolcrib")
