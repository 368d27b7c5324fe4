"""Applies Django's migrations, all of them or none, through the `migrate` command."""

import pkgutil
from typing import Any

from django.core.management import CommandError, call_command
from django.db import connection, transaction
from django.db.models import Model
from django.db.models.signals import post_save

import registry.migrations

_HISTORY_TABLE = "django_migrations"


def migrate() -> None:
    """Bring the database up to date. Raises CommandError if a newer release has migrated it."""
    if has_unknown_migrations():
        raise CommandError(
            "This database has been upgraded by a newer Toolcrib. Run that version, or restore a backup."
        )
    if _has_pending_migrations():
        _apply_in_one_transaction()


def has_unknown_migrations() -> bool:
    if _HISTORY_TABLE not in connection.introspection.table_names():
        return False
    known = {module.name for module in pkgutil.iter_modules(registry.migrations.__path__)}
    with connection.cursor() as cursor:
        cursor.execute(f"SELECT name FROM {_HISTORY_TABLE} WHERE app = 'registry'")
        return any(name not in known for (name,) in cursor.fetchall())


def _has_pending_migrations() -> bool:
    try:
        call_command("migrate", "--check", verbosity=0)
    except SystemExit:
        return True
    return False


def _apply_in_one_transaction() -> None:
    """By itself, Django may commit a migration and then be stopped before it records having applied it."""
    try:
        if connection.vendor == "sqlite":
            # Django migrates with these checks off, and SQLite cannot turn them off inside a transaction.
            connection.cursor().execute("PRAGMA foreign_keys = OFF")
        else:
            post_save.connect(_check_deferred_constraints)
        with transaction.atomic():
            call_command("migrate", "--no-input", verbosity=0)
    finally:
        post_save.disconnect(_check_deferred_constraints)
        connection.close()  # The next connection checks foreign keys again.


def _check_deferred_constraints(sender: type[Model], **_: Any) -> None:
    """Run the checks that a commit would, each time that a migration is recorded as applied.

    PostgreSQL refuses to alter a table while checks on its rows are pending.
    """
    if sender._meta.db_table == _HISTORY_TABLE:
        with connection.cursor() as cursor:
            cursor.execute("SET CONSTRAINTS ALL IMMEDIATE")
            cursor.execute("SET CONSTRAINTS ALL DEFERRED")
