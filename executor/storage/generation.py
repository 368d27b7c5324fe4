"""The number that every change raises. On SQLite it is also in a mapped file, which spares each call a query."""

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
_SIZE = 8


@functools.cache
def _descriptor() -> int:
    return os.open(f"{os.path.realpath(_DATABASE['NAME'])}-generation", os.O_CREAT | os.O_RDWR, 0o600)


def increment() -> None:
    """Within a transaction. This also locks the row, so changes happen one at a time everywhere."""
    Installation.objects.update(generation=F("generation") + 1)
    if IS_SQLITE:
        # Before the commit, so the file is never behind. After a rollback it is ahead, and calls ask the database.
        number = Installation.objects.values_list("generation", flat=True).get()
        try:
            os.pwrite(_descriptor(), number.to_bytes(_SIZE, sys.byteorder), 0)
        except OSError as error:
            raise OperationalError(str(error)) from None


_mapped: memoryview | None = None


def is_current(number: int) -> bool:
    global _mapped
    if _mapped is None:
        if not IS_SQLITE or os.fstat(_descriptor()).st_size < _SIZE:
            return False
        _mapped = memoryview(mmap.mmap(_descriptor(), _SIZE, access=mmap.ACCESS_READ)).cast("q")
    return _mapped[0] == number
