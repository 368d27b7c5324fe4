"""Runs the SQL that every call needs, in batches, without the ORM.

Each `GroupCommit` has one connection, on which the calls that are waiting share a round trip and a commit.
"""

import contextlib
import fcntl
import functools
import os
import select
import socket
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import psycopg
from django.conf import settings
from django.db import Error, OperationalError, connection

from executor.storage import django_adapter, pooled, postgres_transactions
from executor.storage.batching import Answer, Batcher, Item
from executor.storage.postgres_transactions import Rows, Statement
from executor.storage.statement_cache import StatementCache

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


class RolledBack(OperationalError):
    """PostgreSQL refused one statement of a transaction, so none of them took effect."""


class Database:
    """A connection for plain SQL that both SQLite and PostgreSQL understand, with `?` for parameters.

    Unless it is `durable`, a commit does not wait for the disk, and a power cut may lose it.
    """

    def __init__(self, durable: bool) -> None:
        self.durable = durable
        self.was_aborted = False  # It hung, so a new connection would hang as well.
        if IS_SQLITE:
            self.connection = django_adapter.UnpooledConnection()
            self.statement_cache = StatementCache(self.connection.driver)
            self.lock = threading.Lock()
            self.file = os.path.realpath(settings.DATABASES["default"]["NAME"])
            self.lock_file = os.open(f"{self.file}-turn", os.O_CREAT | os.O_RDWR, 0o600)
            self.execute("PRAGMA synchronous = NORMAL")  # `_sync_wal` makes commits durable.
            self.execute("SELECT 1 FROM sqlite_master LIMIT 1")  # A first read creates the WAL file.
            self.wal_file = os.open(f"{self.file}-wal", os.O_RDONLY)
            self.execute(f"PRAGMA wal_autocheckpoint = {_PAGES_BETWEEN_CHECKPOINTS}")
        else:
            self._connect_to_postgres()

    def _connect_to_postgres(self) -> None:
        self.connection = django_adapter.UnpooledConnection()
        # Django's cursor would parse each statement in Python, and put the values into its text.
        self.connection.driver.cursor_factory = psycopg.RawCursor
        self.connection.driver.prepare_threshold = 0
        self.execute(f"SET idle_in_transaction_session_timeout = '{postgres_transactions.IDLE_SECONDS}s'")
        if not self.durable:
            self.execute("SET synchronous_commit = off")

    def _send(self, sql: str, parameters: Sequence[Any] = ()) -> Any:
        """Return the driver's cursor."""
        if IS_SQLITE:
            self.statement_cache.make_room_for(sql)
            return self.connection.driver.execute(sql, parameters)
        # A search is not prepared, because its saved plan would stop suiting the table as that grows.
        prepare = "WHERE" not in sql and len(parameters) < _MAX_PREPARED_PARAMETERS
        return self.connection.driver.execute(
            _with_numbered_parameters(sql), parameters or None, prepare=prepare
        )

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> Rows:
        with self.connection.translating_errors:
            cursor = self._send(sql, parameters)
            return list(cursor.fetchall()) if IS_SQLITE else postgres_transactions.rows_of(cursor)

    def _count_changed_rows(self, sql: str, parameters: Sequence[Any]) -> int:
        with self.connection.translating_errors:
            return int(self._send(sql, parameters).rowcount)

    def was_dropped(self) -> bool:
        """Return whether PostgreSQL has closed this idle connection, which is the reason why it would be readable."""
        if self.was_aborted or self.connection.driver.closed:
            return True
        poller = select.poll()
        poller.register(self.connection.driver.fileno(), select.POLLIN)
        return bool(poller.poll(0))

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

    def write(self, statements: Sequence[Statement], *, exclusive: bool = False) -> list[Rows]:
        """Run the statements as one transaction. It takes effect at most once, and surely did if this returns.

        Transactions that are `exclusive` run one at a time, on all servers. On SQLite, all do.
        """
        if IS_SQLITE:
            with self._sqlite_transaction(len(statements)):
                return [self.execute(*statement) for statement in statements]
        with self.connection.translating_errors:
            return self._write_to_postgres(statements, exclusive, may_try_again=True)

    def write_repeatable(self, statements: Sequence[Statement]) -> int:
        """Run statements that do no harm if they run twice, and return the number of rows that they changed.

        On PostgreSQL each commits by itself, which saves a round trip. So after an error any may have taken effect.
        """
        with self._sqlite_transaction(len(statements)) if IS_SQLITE else contextlib.nullcontext():
            return sum(self._count_changed_rows(*statement) for statement in statements)

    def _write_to_postgres(
        self, statements: Sequence[Statement], exclusive: bool, may_try_again: bool
    ) -> list[Rows]:
        """If the connection breaks, ask on a new one what became of the commit, and repeat only what had no effect."""
        driver = self.connection.driver
        transaction = None
        try:
            transaction = postgres_transactions.begin(driver, statements, exclusive)
            driver.commit()
            return transaction.results
        except psycopg.Error as error:
            if not driver.closed:
                driver.rollback()
                raise RolledBack(str(error)) from error
            if self.was_aborted:
                raise
            self.close()
            self._connect_to_postgres()
            if transaction and postgres_transactions.was_committed(self.connection.driver, transaction):
                return transaction.results
            if not may_try_again:
                raise
        return self._write_to_postgres(statements, exclusive, may_try_again=False)

    @contextlib.contextmanager
    def _sqlite_transaction(self, statement_count: int) -> Iterator[None]:
        with self.writing():
            if statement_count > 1:
                self.execute("BEGIN IMMEDIATE")
            yield
            if statement_count > 1:
                self.execute("COMMIT")
        if self.durable:
            self._sync_wal()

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
    """A `Batcher` whose `work` gets a connection of its own. Pass `writes` if the work changes any rows.

    When a connection breaks, some of the work may have been committed. So work that writes is done again on a
    new connection only if it is `repeatable`, which means that doing it twice has the effect of doing it once.
    """

    def __init__(
        self,
        work: Callable[[Database, list[Item]], Sequence[Answer | Exception]],
        *,
        writes: bool = False,
        repeatable: bool = False,
        durable: bool = True,
        gather: Callable[[], None] | None = None,
    ) -> None:
        super().__init__(self._run_with_connection, gather)
        self.work = work
        self.writes = writes
        self.repeatable = repeatable or not writes
        self.durable = durable
        _group_commits.append(self)

    def _reset(self) -> None:
        super()._reset()
        self.busy_since: float | None = None
        self.database: Database | None = None

    def _run_with_connection(self, items: list[Item]) -> Sequence[Answer | Exception]:
        if self.writes and IS_SQLITE:
            return self.work(_sqlite_writer(), items)
        # A kept connection to PostgreSQL may have been dropped since its last use.
        if not self.repeatable and self.database and self.database.was_dropped():
            self.close()
        may_be_stale = self.database is not None and not IS_SQLITE
        database = self.database = self.database or Database(self.durable)
        try:
            self.busy_since = time.monotonic()
            return self.work(database, items)
        except BaseException as error:
            self.close()  # Closing also rolls back.
            if self.repeatable and may_be_stale and not database.was_aborted and isinstance(error, Error):
                return self._run_with_connection(items)
            raise
        finally:
            self.busy_since = None

    def close(self) -> None:
        if self.database:
            self.database.close()
            self.database = None


class _Write(NamedTuple):
    statement: Statement
    exclusive: bool


def _write_batch(database: Database, writes: list[_Write]) -> Sequence[Rows | Exception]:
    """Commit independent statements together, or else one by one, so that a refused one fails no other."""
    # A first parameter is mostly a row's key. In this order, processes seldom wait for each other's locks.
    order = sorted(range(len(writes)), key=lambda index: _lock_order(*writes[index].statement))
    statements = [writes[index].statement for index in order]
    try:
        rows = database.write(statements, exclusive=any(each.exclusive for each in writes))
        results = dict(zip(order, rows, strict=True))
        return [results[index] for index in range(len(writes))]
    except RolledBack:
        if len(writes) == 1:
            raise
    answers: list[Rows | Exception] = []
    for each in writes:
        try:
            answers += database.write([each.statement], exclusive=each.exclusive)
        except RolledBack as error:
            answers.append(error)
        except Error as error:  # The database is out of reach, so the rest are not sent.
            return answers + [error] * (len(writes) - len(answers))
    return answers


def _lock_order(sql: str, parameters: Sequence[Any]) -> tuple[str, str]:
    return sql, str(parameters[0]) if parameters else ""


_writer: GroupCommit[_Write, Rows] = GroupCommit(_write_batch, writes=True)
_reader: GroupCommit[Statement, Rows] = GroupCommit(
    lambda database, queries: [database.execute(*query) for query in queries]
)


def write(sql: str, *parameters: Any, exclusive: bool = False) -> Rows:
    """Run one statement and return its rows, once it is committed to disk. It never takes effect twice.

    Pass `exclusive` if it counts rows to keep to a limit. It then sees the rows of every other such statement.
    """
    return _writer.submit(_Write((sql, parameters), exclusive))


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
            database.was_aborted = True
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
