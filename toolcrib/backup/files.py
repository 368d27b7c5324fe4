"""Writes and checks backup files.

A backup is an ordinary SQLite database. Two fields of its header, which SQLite leaves to applications, mark it
as a backup and hold its checksum, because SQLite's own checks do not notice a changed value.
"""

import contextlib
import os
import sqlite3
import tempfile
import zlib
from pathlib import Path

from django.core.management import CommandError

from registry.models import Installation

_SQLITE_MAGIC = b"SQLite format 3\0"
_HEADER_BYTES = 100
_CHECKSUM_FIELD = slice(60, 64)  # SQLite calls it user_version.
_MARK_FIELD = slice(68, 72)  # SQLite calls it application_id.
_MARK = b"TCBK"
_CHUNK_BYTES = 2**20
_BUSY_SECONDS = 10


def connect(path: Path) -> contextlib.closing[sqlite3.Connection]:
    """Open a database that exists, for use in a `with` statement."""
    address = f"{path.as_uri()}?mode=rw"
    return contextlib.closing(sqlite3.connect(address, uri=True, isolation_level=None, timeout=_BUSY_SECONDS))


def write_backup(database: Path, target: Path, *, check: bool) -> None:
    """Copy the database as it is at one moment. The target is replaced only by a whole file that is on disk."""
    descriptor, name = tempfile.mkstemp(prefix=f".{target.name}.", suffix=".partial", dir=target.parent)
    partial = Path(name)
    try:
        with connect(database) as source:
            source.execute("VACUUM INTO ?", [name])
        if check and (damage := find_damage(partial, "quick_check")):
            raise sqlite3.DatabaseError(f"the database is damaged ({damage})")
        os.pwrite(descriptor, _MARK, _MARK_FIELD.start)
        os.pwrite(descriptor, _checksum(partial), _CHECKSUM_FIELD.start)
        os.fsync(descriptor)
        partial.replace(target)
        sync_to_disk(target.parent)
    finally:
        os.close(descriptor)
        partial.unlink(missing_ok=True)


def check_backup(path: Path) -> None:
    """Raise CommandError unless the file is a whole Toolcrib database. It need not be marked as a backup."""
    header = _header(path)
    if not header.startswith(_SQLITE_MAGIC):
        raise CommandError("It is not an SQLite database.")
    if is_marked(path):
        if header[_CHECKSUM_FIELD] != _checksum(path):
            raise CommandError("It is damaged: it was cut short or changed after it was made.")
    elif damage := find_damage(path, "integrity_check"):
        raise CommandError(f"It is damaged: {damage}.")
    if not is_toolcrib_database(path):
        raise CommandError("It is an SQLite database, but not one of Toolcrib's.")


def is_marked(path: Path) -> bool:
    """Return whether `write_backup` made this file."""
    return _header(path)[_MARK_FIELD] == _MARK


def is_toolcrib_database(path: Path) -> bool:
    table = Installation._meta.db_table
    with connect(path) as database:
        if not database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [table]).fetchall():
            return False
        return bool(database.execute(f"SELECT 1 FROM {table}").fetchall())


def find_damage(path: Path, pragma: str) -> str | None:
    """Return the first fault that this check of SQLite's finds, or None."""
    try:
        with connect(path) as database:
            [(finding,)] = database.execute(f"PRAGMA {pragma}(1)").fetchall()
    except sqlite3.DatabaseError as error:
        primary_code = error.sqlite_errorcode & 0xFF
        if primary_code not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
            raise
        return str(error)
    return None if finding == "ok" else str(finding).splitlines()[-1]


def sync_to_disk(file_or_folder: Path) -> None:
    descriptor = os.open(file_or_folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _header(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_HEADER_BYTES)


def _checksum(path: Path) -> bytes:
    """Return the CRC-32 of all of the file but the field that stores it."""
    with path.open("rb") as file:
        checksum = zlib.crc32(file.read(_CHECKSUM_FIELD.start))
        file.seek(_CHECKSUM_FIELD.stop)
        while chunk := file.read(_CHUNK_BYTES):
            checksum = zlib.crc32(chunk, checksum)
    return checksum.to_bytes(4)
