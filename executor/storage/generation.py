"""The generation: a number that every change to the registry replaces, so that cached lookups can tell that they
are stale.

It is random, because a counter would reach the same value again after a backup is restored.
On SQLite it is copied to a memory-mapped file, which spares each call a query.
"""

import functools
import mmap
import os
import secrets
import sys
import time

from django.conf import settings
from django.db import OperationalError

from executor.storage.group_commit import IS_SQLITE, Database
from registry.models import Installation

_DATABASE = settings.DATABASES["default"]
_NUMBER_BYTES = 8
_READ = f"SELECT generation FROM {Installation._meta.db_table}"
# Another program can restore the database without touching the file, so the file is believed only for this long.
_TRUST_FILE_SECONDS = 1


@functools.cache
def _number_file() -> int:
    return os.open(f"{os.path.realpath(_DATABASE['NAME'])}-generation", os.O_CREAT | os.O_RDWR, 0o600)


def renew() -> None:
    """Call this inside a transaction. It also locks the row, so all servers make their changes one at a time."""
    number = secrets.randbits(63)
    Installation.objects.update(generation=number)
    if IS_SQLITE:
        # The file is written before the commit, so it is never behind the database.
        # After a rollback it matches no catalog, which only makes calls ask the database.
        try:
            os.pwrite(_number_file(), number.to_bytes(_NUMBER_BYTES, sys.byteorder), 0)
        except OSError as error:
            raise OperationalError(str(error)) from None


_mapped_number: memoryview | None = None
_last_read: int | None = None
_trust_file_until = 0.0


def read(database: Database) -> int:
    """Ask the database for the latest generation."""
    global _last_read, _trust_file_until
    asked_at = time.monotonic()
    [(number,)] = database.execute(_READ)
    _last_read = number
    _trust_file_until = asked_at + _TRUST_FILE_SECONDS
    return int(number)


def is_current(number: int) -> bool:
    """Return True if this is surely the latest generation, and False if the database must be asked."""
    global _mapped_number
    if _mapped_number is None:
        if not IS_SQLITE or os.fstat(_number_file()).st_size < _NUMBER_BYTES:
            return False
        mapped = mmap.mmap(_number_file(), _NUMBER_BYTES, access=mmap.ACCESS_READ)
        _mapped_number = memoryview(mapped).cast("q")
    return time.monotonic() < _trust_file_until and _mapped_number[0] == _last_read == number
