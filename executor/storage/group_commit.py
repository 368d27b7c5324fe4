"""The database work that every call needs, done for many calls at once.

A lane has one connection, on which the calls that are waiting share a commit.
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

_MOST_PREPARED_PARAMETERS = 1000
IS_SQLITE = "sqlite" in settings.DATABASES["default"]["ENGINE"]
_STALLED_SECONDS = 10
_PAGES_BETWEEN_CHECKPOINTS = 4000
_sync = getattr(os, "fdatasync", os.fsync)
_lanes: list["GroupCommit[Any, Any]"] = []


@functools.lru_cache(maxsize=256)
def _numbered(sql: str) -> str:
    first, *rest = sql.split("?")
    return first + "".join(f"${number}{text}" for number, text in enumerate(rest, 1))


class Database:
    """Plain SQL, with `?` for parameters, that SQLite and PostgreSQL both understand."""

    def __init__(self, durable: bool) -> None:
        self.connection = django_adapter.UnpooledConnection()
        self.durable = durable
        if IS_SQLITE:
            self.lock = threading.Lock()
            self.file = os.path.realpath(settings.DATABASES["default"]["NAME"])
            self.turn = os.open(f"{self.file}-turn", os.O_CREAT | os.O_RDWR, 0o600)
            self.execute("PRAGMA synchronous = NORMAL")  # See `_sync_the_log`.
            self.execute("SELECT 1 FROM sqlite_master LIMIT 1")  # Which makes sure that the log exists.
            self.log = os.open(f"{self.file}-wal", os.O_RDONLY)
            self.execute(f"PRAGMA wal_autocheckpoint = {_PAGES_BETWEEN_CHECKPOINTS}")
        else:
            # Django's cursor would parse each statement in Python, and paste the values in.
            self.connection.driver.cursor_factory = psycopg.RawCursor
            self.connection.driver.prepare_threshold = 0
            if not durable:
                self.execute("SET synchronous_commit = off")

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        with self.connection.translating_errors:
            if IS_SQLITE:
                cursor = self.connection.driver.execute(sql, parameters)
            else:
                # Not a search, whose kept plan would suit the table as it once was.
                keep_plan = "WHERE" not in sql and len(parameters) < _MOST_PREPARED_PARAMETERS
                cursor = self.connection.driver.execute(_numbered(sql), parameters or None, prepare=keep_plan)
            return list(cursor.fetchall()) if IS_SQLITE or cursor.rownumber is not None else []

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """SQLite's own writers poll for the lock, with growing sleeps. On a file lock they wake at once."""
        if not IS_SQLITE:
            yield
            return
        with self.lock:
            fcntl.flock(self.turn, fcntl.LOCK_EX)
            try:
                yield
            except BaseException:
                with contextlib.suppress(sqlite3.Error):
                    self.connection.driver.rollback()
                raise
            finally:
                fcntl.flock(self.turn, fcntl.LOCK_UN)

    def write(self, statements: Sequence[Statement]) -> list[Rows]:
        """Independent statements. On SQLite they share a commit; on PostgreSQL that could deadlock."""
        together = IS_SQLITE and len(statements) > 1
        with self.writing():
            if together:
                self.execute("BEGIN IMMEDIATE")
            answers = [self.execute(*statement) for statement in statements]
            if together:
                self.execute("COMMIT")
        if IS_SQLITE and self.durable:
            self._sync_the_log()
        return answers

    def _sync_the_log(self) -> None:
        """What `synchronous = FULL` adds to a commit, but outside the lock, so that others write meanwhile."""
        try:
            _sync(self.log)
        except OSError as error:
            raise OperationalError(str(error)) from None

    def close(self) -> None:
        if IS_SQLITE:
            os.close(self.turn)
            os.close(self.log)
        with contextlib.suppress(Error):
            self.connection.close()


_sqlite_writers: dict[int, Database] = {}  # By process.
_connecting = threading.Lock()


def _sqlite_writer() -> Database:
    """Writes take turns anyway, and one by another connection would empty this one's cache of pages."""
    with _connecting:
        if (process := os.getpid()) not in _sqlite_writers:
            _sqlite_writers[process] = Database(durable=True)
        return _sqlite_writers[process]


class GroupCommit(Batcher[Item, Answer]):
    def __init__(
        self,
        work: Callable[[Database, list[Item]], Sequence[Answer]],
        *,
        writes: bool = False,
        durable: bool = True,
    ) -> None:
        super().__init__(self._work)
        self.work = work
        self.writes, self.durable = writes, durable
        _lanes.append(self)

    def _reset(self) -> None:
        super()._reset()
        self.busy_since: float | None = None
        self.database: Database | None = None

    def _work(self, items: list[Item]) -> Sequence[Answer]:
        if self.writes and IS_SQLITE:
            return self.work(_sqlite_writer(), items)
        # A kept connection to PostgreSQL may have been dropped since its last use.
        may_be_stale = self.database is not None and not IS_SQLITE
        try:
            self.database = self.database or Database(self.durable)
            self.busy_since = time.monotonic()
            return self.work(self.database, items)
        except BaseException as error:
            self.close()  # Which also rolls back.
            # No busy_since means that it was broken off, and another try would only hang as well.
            if may_be_stale and self.busy_since and isinstance(error, Error):
                return self._work(items)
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
    """One statement, committed to disk."""
    return _writer.submit((sql, parameters))


def read(sql: str, *parameters: Any) -> Rows:
    return _reader.submit((sql, parameters))


def placeholders(count: int) -> str:
    return f"({', '.join('?' * count)})"


def close_connections() -> None:
    """Before a fork, while no call is in progress."""
    for lane in _lanes:
        lane.close()
    if writer := _sqlite_writers.pop(os.getpid(), None):
        writer.close()


def abort_stalled_connections() -> None:
    """A PostgreSQL that hangs would hold its calls and pages for ever. With the sockets shut, they get an error."""
    for lane in _lanes:
        database, since = lane.database, lane.busy_since
        if database and not IS_SQLITE and since and since < time.monotonic() - _STALLED_SECONDS:
            doomed, lane.busy_since = (database.connection.driver, *pooled.opened), None
            for each in doomed:
                with (
                    contextlib.suppress(psycopg.Error, OSError),
                    socket.socket(fileno=os.dup(each.fileno())) as copy,
                ):
                    copy.shutdown(socket.SHUT_RDWR)
            # Replaces the idle ones now. A request would pause longer after each dead one that it met.
            django_adapter.replace_broken_pooled_connections()


def release_connection() -> None:
    """Let go of this thread's ordinary connection before waiting on a tool."""
    if not django_adapter.is_in_transaction():
        connection.close()
