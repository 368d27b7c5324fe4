"""The generation: a counter that every change to the registry increments, so that cached lookups can tell that
they are stale.

On SQLite it is copied to a memory-mapped file, which spares each call a query.
"""

import functools
import mmap
import os
import sys

from django.conf import settings
from django.db import OperationalError
from django.db.models import F

from executor.storage.group_commit import IS_SQLITE
from registry.models import Installation

_DATABASE = settings.DATABASES["default"]
_COUNTER_BYTES = 8


@functools.cache
def _counter_file() -> int:
    return os.open(f"{os.path.realpath(_DATABASE['NAME'])}-generation", os.O_CREAT | os.O_RDWR, 0o600)


def increment() -> None:
    """Call this inside a transaction. It also locks the row, so all servers make their changes one at a time."""
    Installation.objects.update(generation=F("generation") + 1)
    if IS_SQLITE:
        # The file is written before the commit, so it is never behind the database.
        # After a rollback it is ahead, which only makes calls ask the database.
        number = Installation.objects.values_list("generation", flat=True).get()
        try:
            os.pwrite(_counter_file(), number.to_bytes(_COUNTER_BYTES, sys.byteorder), 0)
        except OSError as error:
            raise OperationalError(str(error)) from None


_mapped_counter: memoryview | None = None


def is_current(number: int) -> bool:
    """Return True if this is surely the latest generation, and False if the database must be asked."""
    global _mapped_counter
    if _mapped_counter is None:
        if not IS_SQLITE or os.fstat(_counter_file()).st_size < _COUNTER_BYTES:
            return False
        _mapped_counter = memoryview(
            mmap.mmap(_counter_file(), _COUNTER_BYTES, access=mmap.ACCESS_READ)
        ).cast("q")
    return _mapped_counter[0] == number
