"""Turns a private copy of a backup into the database that a restore puts in place. The backup is only read."""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import CommandError
from django.db import connection, transaction

from administration.changes import log_change
from executor.audit import sealing
from executor.audit.logs import LOGS
from executor.core.config import config
from executor.storage import vault
from executor.storage.group_commit import close_connections
from registry.identity import COMMAND_LINE
from registry.models import ConnectedAccount, Installation, LongCall, OAuthGrant
from registry.models.state import QUEUED, STARTED
from toolcrib import data_folder, installation, migrating
from toolcrib.backup import files


def stage(backup: Path, staged: Path, change: dict[str, Any]) -> None:
    """Copy the backup, check it, migrate it, and add `change` to its change log. Raises CommandError if it is unfit."""
    _copy_privately(backup, staged)
    # A database that was not closed cleanly has its latest commits in a second file.
    if (wal := Path(f"{backup}-wal")).is_file() and not files.is_marked(staged):
        _copy_privately(wal, Path(f"{staged}-wal"))
    files.check_backup(staged)
    with _as_default_database(staged):
        installation.configure_sqlite()
        if migrating.has_unknown_migrations():
            raise CommandError("It was made by a newer Toolcrib. Restore it with that version.")
        migrating.migrate()
        _use_present_secret_key()
        _give_up_queued_writes()
        # Its accounts may have been disconnected since, and its refresh tokens may be spent.
        ConnectedAccount.objects.all().delete()
        OAuthGrant.objects.all().delete()  # Any of their tokens may have been revoked or spent since.
        with transaction.atomic():
            log_change(COMMAND_LINE, "restore", "installation", "database", None, change)
        _end_chains_with_new_seals()


def _copy_privately(source: Path, target: Path) -> None:
    os.close(data_folder.private_file(target))
    shutil.copyfile(source, target)


@contextlib.contextmanager
def _as_default_database(path: Path) -> Iterator[None]:
    """Point every connection of this process at another file, as Django's test runner does."""
    database_settings = settings.DATABASES["default"]
    own_name = database_settings["NAME"]
    connection.close()
    database_settings["NAME"] = str(path)
    try:
        yield
    finally:
        close_connections()
        connection.close()
        database_settings["NAME"] = own_name


def _use_present_secret_key() -> None:
    stored = Installation.objects.get().secret_fingerprint
    if stored == vault.fingerprint(settings.SECRET_KEY):
        return
    for former_key in settings.FORMER_SECRET_KEYS:
        if stored == vault.fingerprint(former_key):
            with transaction.atomic():
                vault.reencrypt_all(former_key, settings.SECRET_KEY)
            return
    raise CommandError(
        f"It was made under another secret key than the one in {data_folder.secret_key_source()}. "
        "Run this again with the key that it was made under in TOOLCRIB_OLD_SECRET_KEY."
    )


def _give_up_queued_writes() -> None:
    """Treat each queued write as lost with its server, because it may have run after the backup was made."""
    LongCall.objects.filter(state=QUEUED, may_act=True).update(
        state=STARTED, request="", held_until=0, expires_at=time.time() + config.reply_seconds
    )


def _end_chains_with_new_seals() -> None:
    """A server may be about to add a seal that lists records from before the restore, and it must not fit."""
    for log in LOGS:
        # The time makes this seal differ from that of an earlier restore of the same backup.
        sealing.append_seal(sealing.next_seal(sealing.latest_seal(log))._replace(newest=time.time()))
