"""Detects a pooler that shares PostgreSQL's sessions among its clients, as PgBouncer does in transaction mode.

Toolcrib keeps prepared statements, a lock and the setting `synchronous_commit` in its sessions. Shared, that
setting would let a record be acknowledged before it is on disk.
"""

import contextlib

from executor.storage.django_adapter import UnpooledConnection

_ROUNDS = 5


def shares_sessions() -> bool:
    """Return whether two connections meet in one session, or one of them moves between sessions."""
    with contextlib.closing(UnpooledConnection()) as first:
        # A pooler makes up the process id that it gives a client. Without one, there is nothing more to ask.
        if _session_of(first) == first.driver.info.backend_pid:
            return False
        with contextlib.closing(UnpooledConnection()) as second:
            of_first: set[int] = set()
            of_second: set[int] = set()
            # Each asks twice in a row, or a pooler that alternates between two sessions would go unnoticed.
            for _ in range(_ROUNDS):
                of_first |= {_session_of(first), _session_of(first)}
                of_second |= {_session_of(second), _session_of(second)}
    return len(of_first) > 1 or len(of_second) > 1 or of_first == of_second


def _session_of(connection: UnpooledConnection) -> int:
    with connection.translating_errors:
        return int(connection.driver.execute("SELECT pg_backend_pid()", prepare=False).fetchone()[0])
