"""Transactions of the ORM that run one at a time, on all servers."""

import contextlib
from collections.abc import Iterator

from django.db import connection, transaction

from executor.storage.group_commit import IS_SQLITE
from executor.storage.postgres_transactions import IDLE_SECONDS, lock_statement

_LIMIT_IDLE_TIME = f"SET LOCAL idle_in_transaction_session_timeout = '{IDLE_SECONDS}s'"


@contextlib.contextmanager
def exclusive_transaction(name: str) -> Iterator[None]:
    """Open a transaction once no other of this name is open, so that it can count rows and then add one.

    Keep it short, because PostgreSQL ends it if it sits idle.
    """
    with transaction.atomic():
        if not IS_SQLITE:  # On SQLite, every transaction begins by taking the one write lock.
            with connection.cursor() as cursor:
                cursor.execute(_LIMIT_IDLE_TIME)
                cursor.execute(lock_statement(name))
        yield
