"""Brings a database up to date, and makes sure that it belongs with this secret key."""

import contextlib
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from django.conf import settings
from django.core.management import CommandError
from django.db import Error, connection

from administration.changes import changing, log_change
from executor.audit import overloads, records, sealing
from executor.core.errors import Failure
from executor.storage import vault
from executor.storage.group_commit import Database, close_connections
from registry.identity import COMMAND_LINE
from registry.models import Installation
from toolcrib import data_folder, migrating, preflight

_ADVISORY_LOCK_ID = 0x746F6F6C63726962  # The word "toolcrib" in ASCII.
_CHECKPOINT_WAIT_MILLISECONDS = 250


def prepare() -> None:
    """Migrate the database, finish any rotation of the secret key, and check that the key is the right one."""
    try:
        preflight.check()
        with _setup_lock():
            migrating.migrate()
            fingerprint = vault.fingerprint(settings.SECRET_KEY)
            Installation.objects.get_or_create(
                pk=1, defaults={"secret_fingerprint": fingerprint, "lasting_key": vault.new_lasting_key()}
            )
            for former_key in settings.FORMER_SECRET_KEYS:
                rotate(former_key, settings.SECRET_KEY)
            installation = Installation.objects.get()
    except (Error, OSError) as error:
        raise CommandError(f"The database cannot be used: {error}") from None
    if installation.secret_fingerprint != fingerprint:
        source = data_folder.secret_key_source()
        raise CommandError(
            f"This database was set up with another secret key than the one in {source}. "
            "Give every server the same TOOLCRIB_SECRET_KEY, or restore the secret-key file."
        )


def configure_sqlite() -> None:
    """Set what SQLite keeps in the file's header."""
    with connection.cursor() as cursor:
        # A backup that is put to use loses its mark, since its checksum goes stale.
        cursor.execute("PRAGMA application_id")
        if cursor.fetchone() != (0,):
            cursor.execute("PRAGMA application_id = 0")
        cursor.execute("PRAGMA journal_mode = WAL")


def rotate(old_key: str, new_key: str) -> None:
    """Switch the database to a new secret key, if it is using the old one."""
    uses_old_key = Installation.objects.filter(secret_fingerprint=vault.fingerprint(old_key)).exists()
    if uses_old_key and old_key != new_key:
        with changing():
            if old_key == settings.SECRET_KEY:
                vault.lasting_key()  # This caches it, since this process's key cannot decrypt it afterwards.
            vault.reencrypt_all(old_key, new_key)
            log_change(COMMAND_LINE, "rotate", "installation", "secret key", None, {"rotated": True})


def finish() -> None:
    """Store and seal the last of the audit log before this process exits, and leave SQLite in one whole file.

    If sealing or the work on the file fails, the next process does it.
    """
    for task in (records.store_delayed_records, sealing.seal_all, overloads.store_overload_counts):
        with contextlib.suppress(Error, Failure):
            task()
    if connection.vendor == "sqlite":
        with contextlib.suppress(Error):
            _empty_write_ahead_log()


def _empty_write_ahead_log() -> None:
    """Move every commit from the `-wal` file into the database file.

    Otherwise a copy of the database lacks them, and a file that is copied over it has them applied to it.
    """
    with contextlib.closing(Database(durable=True)) as database:
        # Writers wait while this does. If the database is busy, the process that uses it does this later.
        database.execute(f"PRAGMA busy_timeout = {_CHECKPOINT_WAIT_MILLISECONDS}")
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    connection.close()
    # SQLite deletes the empty file with the last connection, but another thread may still be using those.
    if threading.active_count() == 1:
        close_connections()


@contextlib.contextmanager
def _setup_lock() -> Iterator[None]:
    """Keep every other process from setting up the same database. For SQLite, also create the file."""
    if connection.vendor == "sqlite":
        with data_folder.locked():
            os.close(data_folder.private_file(Path(connection.settings_dict["NAME"])))
            configure_sqlite()
            yield
    else:
        with contextlib.closing(Database(durable=True)) as database:
            database.execute("SELECT pg_advisory_lock(?)", [_ADVISORY_LOCK_ID])
            yield
