"""Runs the SQL that every call needs, in batches, without the ORM.

Each `GroupCommit` has one connection, on which the calls that are waiting share a round trip and a commit.
"""

import contextlib
import fcntl
import functools
import os
import socket
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import psycopg
from django.conf import settings
from django.db import Error, OperationalError, connection

from executor.storage import django_adapter, pooled
from executor.storage.batching import Answer, Batcher, Item

Statement = tuple[str, Sequence[Any]]
Rows = list[tuple[Any, ...]]

_MAX_PREPARED_PARAMETERS = 1000
IS_SQLITE = "sqlite" in settings.DATABASES["default"]["ENGINE"]
_STALLED_SECONDS = 10
_PAGES_BETWEEN_CHECKPOINTS = 4000
_fsync = getattr(os, "fdatasync", os.fsync)
_group_commits: list["GroupCommit[Any, Any]"] = []


@functools.lru_cache(maxsize=256)
def _with_numbered_parameters(sql: str) -> str:
    """Replace each `?` with PostgreSQL's $1, $2 and so on."""
    first, *rest = sql.split("?")
    return first + "".join(f"${number}{text}" for number, text in enumerate(rest, 1))


class Database:
    """A connection for plain SQL that both SQLite and PostgreSQL understand, with `?` for parameters.

    Unless it is `durable`, a commit does not wait for the disk, and a power cut may lose it.
    """

    def __init__(self, durable: bool) -> None:
        self.connection = django_adapter.UnpooledConnection()
        self.durable = durable
        if IS_SQLITE:
            self.lock = threading.Lock()
            self.file = os.path.realpath(settings.DATABASES["default"]["NAME"])
            self.lock_file = os.open(f"{self.file}-turn", os.O_CREAT | os.O_RDWR, 0o600)
            self.execute("PRAGMA synchronous = NORMAL")  # `_sync_wal` makes commits durable.
            self.execute("SELECT 1 FROM sqlite_master LIMIT 1")  # A first read creates the WAL file.
            self.wal_file = os.open(f"{self.file}-wal", os.O_RDONLY)
            self.execute(f"PRAGMA wal_autocheckpoint = {_PAGES_BETWEEN_CHECKPOINTS}")
        else:
            # Django's cursor would parse each statement in Python, and put the values into its text.
            self.connection.driver.cursor_factory = psycopg.RawCursor
            self.connection.driver.prepare_threshold = 0
            if not durable:
                self.execute("SET synchronous_commit = off")

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> Rows:
        with self.connection.translating_errors:
            if IS_SQLITE:
                cursor = self.connection.driver.execute(sql, parameters)
            else:
                # A search is not prepared, because its saved plan would stop suiting the table as that grows.
                prepare = "WHERE" not in sql and len(parameters) < _MAX_PREPARED_PARAMETERS
                cursor = self.connection.driver.execute(
                    _with_numbered_parameters(sql), parameters or None, prepare=prepare
                )
            return list(cursor.fetchall()) if IS_SQLITE or cursor.rownumber is not None else []

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Hold a lock that all writers to this SQLite file share, and roll back on an error.

        SQLite's own writers poll for its lock, with growing sleeps. Those that wait for a file lock wake at
        once.
        """
        if not IS_SQLITE:
            yield
            return
        with self.lock:
            fcntl.flock(self.lock_file, fcntl.LOCK_EX)
            try:
                yield
            except BaseException:
                with contextlib.suppress(sqlite3.Error):
                    self.connection.driver.rollback()
                raise
            finally:
                fcntl.flock(self.lock_file, fcntl.LOCK_UN)

    def write(self, statements: Sequence[Statement]) -> list[Rows]:
        """Run and commit independent statements. They share a commit only on SQLite; PostgreSQL could deadlock."""
        share_commit = IS_SQLITE and len(statements) > 1
        with self.writing():
            if share_commit:
                self.execute("BEGIN IMMEDIATE")
            results = [self.execute(*statement) for statement in statements]
            if share_commit:
                self.execute("COMMIT")
        if IS_SQLITE and self.durable:
            self._sync_wal()
        return results

    def _sync_wal(self) -> None:
        """Wait for the disk as `synchronous = FULL` would, but outside the lock, so that others can write
        meanwhile.
        """
        try:
            _fsync(self.wal_file)
        except OSError as error:
            raise OperationalError(str(error)) from None

    def close(self) -> None:
        if IS_SQLITE:
            os.close(self.lock_file)
            os.close(self.wal_file)
        with contextlib.suppress(Error):
            self.connection.close()


_sqlite_writer_by_pid: dict[int, Database] = {}
_connecting = threading.Lock()


def _sqlite_writer() -> Database:
    """Return the one connection on which this process writes to SQLite.

    Writes happen one at a time anyway, and a write on a second connection would empty this one's page cache.
    """
    with _connecting:
        if (pid := os.getpid()) not in _sqlite_writer_by_pid:
            _sqlite_writer_by_pid[pid] = Database(durable=True)
        return _sqlite_writer_by_pid[pid]


class GroupCommit(Batcher[Item, Answer]):
    """A `Batcher` whose `work` gets a connection of its own. Pass `writes` if the work changes any rows."""

    def __init__(
        self,
        work: Callable[[Database, list[Item]], Sequence[Answer]],
        *,
        writes: bool = False,
        durable: bool = True,
    ) -> None:
        super().__init__(self._run_with_connection)
        self.work = work
        self.writes = writes
        self.durable = durable
        _group_commits.append(self)

    def _reset(self) -> None:
        super()._reset()
        self.busy_since: float | None = None
        self.database: Database | None = None

    def _run_with_connection(self, items: list[Item]) -> Sequence[Answer]:
        if self.writes and IS_SQLITE:
            return self.work(_sqlite_writer(), items)
        # A kept connection to PostgreSQL may have been dropped since its last use.
        may_be_stale = self.database is not None and not IS_SQLITE
        try:
            self.database = self.database or Database(self.durable)
            self.busy_since = time.monotonic()
            return self.work(self.database, items)
        except BaseException as error:
            self.close()  # Closing also rolls back.
            was_aborted = self.busy_since is None  # Then another try would hang as well.
            if may_be_stale and not was_aborted and isinstance(error, Error):
                return self._run_with_connection(items)
            raise
        finally:
            self.busy_since = None

    def close(self) -> None:
        if self.database:
            self.database.close()
            self.database = None


_writer: GroupCommit[Statement, Rows] = GroupCommit(Database.write, writes=True)
_reader: GroupCommit[Statement, Rows] = GroupCommit(
    lambda database, queries: [database.execute(*query) for query in queries]
)


def write(sql: str, *parameters: Any) -> Rows:
    """Run one statement and return its rows, once it is committed to disk."""
    return _writer.submit((sql, parameters))


def read(sql: str, *parameters: Any) -> Rows:
    return _reader.submit((sql, parameters))


def placeholders(count: int) -> str:
    """Return a list of parameters for IN or VALUES, such as "(?, ?, ?)"."""
    return f"({', '.join('?' * count)})"


def close_connections() -> None:
    """Call this before a fork, while no call is in progress."""
    for group_commit in _group_commits:
        group_commit.close()
    if writer := _sqlite_writer_by_pid.pop(os.getpid(), None):
        writer.close()


def abort_stalled_connections() -> None:
    """Shut down the sockets to a PostgreSQL that hangs, so that calls and pages fail and do not wait for ever."""
    if IS_SQLITE:
        return
    for group_commit in _group_commits:
        # Each is read once, because the thread that runs the batch may reset it at any moment.
        database = group_commit.database
        busy_since = group_commit.busy_since
        if database and busy_since and busy_since < time.monotonic() - _STALLED_SECONDS:
            group_commit.busy_since = None
            for stalled in (database.connection.driver, *pooled.opened):
                _shut_down_socket(stalled)
            # Otherwise requests would find the dead ones, and the pool waits longer after each that it finds.
            django_adapter.replace_broken_pooled_connections()


def _shut_down_socket(stalled: psycopg.Connection[Any]) -> None:
    with contextlib.suppress(psycopg.Error, OSError), socket.socket(fileno=os.dup(stalled.fileno())) as copy:
        copy.shutdown(socket.SHUT_RDWR)


def release_connection() -> None:
    """Close this thread's ORM connection, or return it to the pool. Call this before any long wait."""
    if not django_adapter.is_in_transaction():
        connection.close()
