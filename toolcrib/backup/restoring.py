"""Restores a backup: in place if it can, and otherwise, with the servers stopped, by replacing the file."""

import contextlib
import fcntl
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from django.core.management import CommandError
from django.utils import timezone

from executor.core.errors import Failure
from executor.storage import vault
from registry.models import Installation
from toolcrib import data_folder
from toolcrib.backup import files, in_place, staging


class Restored(NamedTuple):
    kept: Path | None  # The file with the database that was replaced, if there was one.
    unrevoked_key_ids: list[str]


def restore(backup: Path, database: Path) -> Restored:
    """Replace the database with the backup, or raise CommandError and leave it as it is."""
    # The lock keeps servers from starting, and other commands from migrating or restoring, meanwhile.
    with data_folder.locked(), _staging_folder(database) as folder:
        staged = folder / database.name
        kept = _name_for_replaced(database) if database.exists() else None
        staging.stage(backup, staged, {"backup": backup.name, "replaced": kept.name if kept else None})
        if kept is None:
            _move_in(staged, database)
        elif obstacle := _obstacle_to_replacing_rows(database, staged):
            with _unused(database, obstacle):
                _move(database, kept)
                _move_in(staged, database)
        else:
            return Restored(kept, in_place.replace_rows(database, staged, kept))
    return Restored(kept, [])


@contextlib.contextmanager
def _staging_folder(database: Path) -> Iterator[Path]:
    """Provide an empty folder on the database's disk. Its name is fixed, so that one left by a crash is removed."""
    folder = Path(f"{database}-restoring")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o700)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _name_for_replaced(database: Path) -> Path:
    return database.with_stem(f"{database.stem}.before-restore-{timezone.now():%Y%m%d-%H%M%S-%f}")


def _obstacle_to_replacing_rows(database: Path, staged: Path) -> str | None:
    """Return what it is about the present database that prevents a restore in place, or None."""
    if files.find_damage(database, "quick_check") or not files.is_toolcrib_database(database):
        return "is damaged"
    if _structure(database) != _structure(staged):
        return "belongs to another version of Toolcrib"
    # A running server goes on signing with the lasting key that it has loaded.
    if _lasting_key(database) != _lasting_key(staged):
        return "belongs to another installation or secret key"
    return None


def _structure(path: Path) -> list[tuple[str, str]]:
    """Return the applied migrations, and each table's columns in their order."""
    with files.connect(path) as database:
        migrations = database.execute("SELECT app, name FROM django_migrations ORDER BY app, name").fetchall()
        columns = database.execute(
            "SELECT tables.name, columns.name FROM sqlite_master AS tables, pragma_table_info(tables.name) AS columns "
            "WHERE tables.type = 'table' AND tables.name NOT LIKE 'sqlite%' ORDER BY tables.name, columns.cid"
        ).fetchall()
    return migrations + columns


def _lasting_key(path: Path) -> str | None:
    """Return None if it is encrypted with another secret key."""
    with files.connect(path) as database:
        [(encrypted,)] = database.execute(f"SELECT lasting_key FROM {Installation._meta.db_table}").fetchall()
    try:
        return str(vault.decrypt_connection(encrypted)["key"])
    except Failure:
        return None


@contextlib.contextmanager
def _unused(database: Path, obstacle: str) -> Iterator[None]:
    """Lock the whole file. That fails while any other process has it open, since SQLite then locks a part."""
    with database.open("r+b") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise CommandError(
                f"The present database {obstacle}, so it cannot be replaced while it is in use. "
                "Stop every server and worker, and run this again."
            ) from None
        yield


def _move(database: Path, target: Path) -> None:
    """Rename a database, together with any commits that are still in its write-ahead log."""
    with contextlib.suppress(FileNotFoundError):
        Path(f"{database}-wal").rename(f"{target}-wal")
    database.rename(target)


def _move_in(staged: Path, database: Path) -> None:
    # What an earlier database has left under these names would be applied to the new one.
    for suffix in ("-wal", "-shm", "-journal"):
        Path(f"{database}{suffix}").unlink(missing_ok=True)
    files.sync_to_disk(staged)
    _move(staged, database)
    files.sync_to_disk(database.parent)
