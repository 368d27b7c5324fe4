"""Transactions of the ORM that run one at a time, on all servers."""

import contextlib
from collections.abc import Iterator

from django.db import connection, transaction

from executor.storage.group_commit import IS_SQLITE
from executor.storage.postgres_transactions import IDLE_SECONDS, lock_statement

# Waiters give up before an idle holder is ended. Otherwise each waiting connection of a frozen server would
# get the lock and hold it in turn.
_LIMIT_TIMES = (
    f"SET LOCAL idle_in_transaction_session_timeout = '{IDLE_SECONDS}s'; "
    f"SET LOCAL lock_timeout = '{IDLE_SECONDS - 1}s'"
)


@contextlib.contextmanager
def exclusive_transaction(name: str) -> Iterator[None]:
    """Open a transaction once no other of this name is open, so that it can count rows and then add one.

    Keep it short, because PostgreSQL ends it if it sits idle. Raises OperationalError if the wait is too long.
    """
    with transaction.atomic():
        if not IS_SQLITE:  # On SQLite, every transaction begins by taking the one write lock.
            with connection.cursor() as cursor:
                cursor.execute(_LIMIT_TIMES)
                cursor.execute(lock_statement(name))
        yield
