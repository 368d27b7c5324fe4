"""Transactions on PostgreSQL whose fate can be looked up if the connection breaks during the commit."""

import time
import zlib
from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

import psycopg

Statement = tuple[str, Sequence[Any]]
Rows = list[tuple[Any, ...]]

# PostgreSQL ends a transaction that has been idle for this long, so a frozen server cannot keep its locks.
IDLE_SECONDS = 3
# Two transactions of several statements can deadlock. PostgreSQL would take a second to notice that.
_LIMIT_LOCK_WAITS = "SET LOCAL lock_timeout = '250ms'"
_IDENTIFY = "SELECT pg_current_xact_id()::text, pg_postmaster_start_time()"
# After a restart or a failover, the same id may belong to another transaction.
_STATUS = "SELECT pg_xact_status(%s::xid8) WHERE pg_postmaster_start_time() = %s"


class Transaction(NamedTuple):
    id: str
    server_started_at: datetime
    results: list[Rows]


def rows_of(cursor: psycopg.Cursor[Any]) -> Rows:
    return cursor.fetchall() if cursor.rownumber is not None else []


def lock_statement(name: str) -> str:
    """Return SQL that takes a named lock until the transaction ends.

    Only later statements see what the last holder committed, since each reads the data as of its own start.
    """
    return f"SELECT pg_advisory_xact_lock({zlib.crc32(name.encode())})"


def begin(
    connection: psycopg.Connection[Any], statements: Sequence[Statement], exclusive: bool
) -> Transaction:
    """Run the statements in one round trip, and leave their transaction open.

    They travel as one message. A server that froze halfway through a pipeline would hold locks without being idle.
    """
    opening = ["BEGIN"]
    if exclusive:  # This lock is taken before any other, so waiting for it cannot deadlock.
        opening.append(lock_statement("exclusive write"))
    if len(statements) > 1:
        opening.append(_LIMIT_LOCK_WAITS)
    cursor = psycopg.ClientCursor(connection)
    filled_in = [
        cursor.mogrify(sql.replace("%", "%%").replace("?", "%s"), values) for sql, values in statements
    ]
    cursor.execute(";\n".join([*opening, *filled_in, _IDENTIFY]))
    results = [rows_of(cursor)]
    while cursor.nextset():
        results.append(rows_of(cursor))
    [(transaction_id, server_started_at)] = results.pop()
    return Transaction(transaction_id, server_started_at, results[len(opening) :])


def was_committed(connection: psycopg.Connection[Any], transaction: Transaction) -> bool:
    """Wait for the transaction of a broken connection to end. Raises OperationalError if its fate stays unknown."""
    give_up_at = time.monotonic() + IDLE_SECONDS + 1
    cursor = psycopg.ClientCursor(connection)
    while time.monotonic() < give_up_at:
        status = cursor.execute(_STATUS, (transaction.id, transaction.server_started_at)).fetchall()
        if status in ([("committed",)], [("aborted",)]):
            return status == [("committed",)]
        if status != [("in progress",)]:
            break
        time.sleep(0.02)
    raise psycopg.OperationalError("The connection broke, and it is unknown whether its commit took effect.")
