"""Replaces the rows of the database with those of a staged backup, in one transaction, while servers use it."""

import contextlib
import time
from pathlib import Path
from typing import Any

from django.db import connection, transaction
from django.db.models import Model

from administration.changes import changing
from executor.audit import leases
from executor.audit.logs import CALLS, LOGS
from executor.storage.group_commit import Database
from registry.models import (
    ApiKey,
    Approval,
    Caller,
    CallRecord,
    ConnectedAccount,
    Connection,
    IdempotencyKey,
    LongCall,
    RateWindow,
    SessionState,
)
from registry.models.approvals import USED
from registry.models.audit import RUNNING
from toolcrib.backup import files

# In the SQL below, `main` is the database that is in use and `staged` is the backup.
_CALLS = CALLS.table
_RUNNING_IN_USE = f"SELECT id FROM main.{_CALLS} WHERE outcome = '{RUNNING}'"
_RUNNING_IN_BACKUP = f"SELECT id FROM staged.{_CALLS} WHERE outcome = '{RUNNING}'"


def replace_rows(database: Path, staged: Path, kept: Path) -> list[str]:
    """Back the database up to `kept`, and replace its rows. Return the ids of the keys that work again."""
    try:
        _execute("PRAGMA foreign_keys = OFF")  # The tables are replaced one by one.
        _execute("ATTACH DATABASE %s AS staged", str(staged))
        # Calls wait for the first lock without a time limit, so none fails for want of its record.
        with contextlib.closing(Database(durable=True)) as writer, writer.writing(), transaction.atomic():
            # Nothing can be committed meanwhile, so each record is either in this copy or made after the restore.
            files.write_backup(database, kept, check=False)
            unrevoked = _keys_that_work_again()
            _keep_unfinished_calls()
            _keep_what_was_spent()
            _keep_connected_accounts()
            _keep_used_ids()
            _copy_tables()
            with changing():  # This makes every server reload.
                _renew_leases()
    finally:
        connection.close()
    return unrevoked


def _execute(sql: str, *parameters: Any) -> list[tuple[Any, ...]]:
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return list(cursor.fetchall())


def _keys_that_work_again() -> list[str]:
    def working_keys(schema: str) -> str:
        return (
            f"SELECT id FROM {schema}.{ApiKey._meta.db_table} "
            "WHERE revoked_at IS NULL AND (expires_at IS NULL OR expires_at > datetime('now')) "
            f"AND caller_id IN (SELECT id FROM {schema}.{Caller._meta.db_table} WHERE is_active)"
        )

    rows = _execute(f"{working_keys('staged')} EXCEPT {working_keys('main')}")
    return [key_id for (key_id,) in rows]


def _keep_rows(model: type[Model], condition: str, *parameters: Any) -> None:
    """Carry the rows that match over to the backup, in place of any that it has with the same key."""
    table = model._meta.db_table
    _execute(
        f"INSERT OR REPLACE INTO staged.{table} SELECT * FROM main.{table} WHERE {condition}", *parameters
    )


def _keep_unfinished_calls() -> None:
    """Keep the calls that are in progress, and the outcomes of those that were when the backup was made."""
    _keep_rows(LongCall, f"id IN ({_RUNNING_IN_USE} UNION {_RUNNING_IN_BACKUP})")
    _keep_rows(SessionState, "leased_until > %s", time.time())
    # A record's position is not copied, because each log's chain has its own numbering.
    columns = ", ".join(f'"{field.column}"' for field in CallRecord._meta.fields if not field.primary_key)
    _execute(
        f"UPDATE staged.{_CALLS} AS record "
        f"SET ({columns}) = (SELECT {columns} FROM main.{_CALLS} WHERE id = record.id) "
        f"WHERE outcome = '{RUNNING}' "
        # One that supersedes another names positions, which would be wrong here. Its call ends as abandoned.
        f"AND EXISTS (SELECT 1 FROM main.{_CALLS} WHERE id = record.id AND superseded IS NULL)"
    )
    _execute(
        f"INSERT INTO staged.{_CALLS} ({columns}) SELECT {columns} FROM main.{_CALLS} AS record "
        f"WHERE outcome = '{RUNNING}' AND NOT EXISTS (SELECT 1 FROM staged.{_CALLS} WHERE id = record.id) "
        "ORDER BY sequence"
    )


def _keep_what_was_spent() -> None:
    """A restore does not undo what tools have done, so it must not let them do it again."""
    _keep_rows(IdempotencyKey, "TRUE")
    _keep_rows(RateWindow, "TRUE")
    _keep_rows(Approval, f"state = %s AND id IN (SELECT id FROM staged.{Approval._meta.db_table})", USED)


def _keep_connected_accounts() -> None:
    """Keep people's present accounts, where the backup has the same person and the same connection."""
    callers, connections = Caller._meta.db_table, Connection._meta.db_table
    _keep_rows(
        ConnectedAccount,
        f"caller_id IN (SELECT id FROM main.{callers} JOIN staged.{callers} USING (id, created_at)) "
        f"AND connection_id IN (SELECT id FROM main.{connections} JOIN staged.{connections} USING (id, name, shown))",
    )


def _keep_used_ids() -> None:
    """Make sure that no new caller or tool gets the id, and with it the limits, of one that the restore removes."""
    logs = {log.table for log in LOGS}  # In these, a jump in the numbering would look like missing records.
    last_ids = dict(_execute("SELECT name, seq FROM staged.sqlite_sequence"))
    for table, last_id in _execute("SELECT name, seq FROM main.sqlite_sequence"):
        if table not in logs and last_id > last_ids.get(table, 0):
            _execute("DELETE FROM staged.sqlite_sequence WHERE name = %s", table)
            _execute("INSERT INTO staged.sqlite_sequence VALUES (%s, %s)", table, last_id)


def _copy_tables() -> None:
    tables = _execute(
        "SELECT name FROM staged.sqlite_master WHERE type = 'table' AND name NOT LIKE %s", "sqlite%"
    )
    # The table of last ids comes last, because filling the others changes it.
    for table in [*(name for (name,) in tables), "sqlite_sequence"]:
        name = connection.ops.quote_name(table)
        _execute(f"DELETE FROM main.{name}")
        _execute(f"INSERT INTO main.{name} SELECT * FROM staged.{name}")


def _renew_leases() -> None:
    """The servers could not renew their leases while they waited for the restore."""
    expiry = leases.expiry()
    running = CallRecord.objects.filter(outcome=RUNNING)
    running.update(abandoned_after=expiry)
    IdempotencyKey.objects.filter(call_id__in=running.values("id")).update(abandoned_after=expiry)
    SessionState.objects.exclude(lease="").update(leased_until=expiry)
