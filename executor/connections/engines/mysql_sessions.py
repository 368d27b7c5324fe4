"""Sessions on MySQL and MariaDB, and the transaction in which everything happens."""

import contextlib
import math
import re
import socket
import struct
import threading
from collections.abc import Iterator

import pymysql

from executor.connections import placeholders
from executor.connections.engines.mysql_adapter import Client, RowTooLargeError
from executor.connections.engines.mysql_urls import Target, parse_url
from executor.connections.engines.watchdog import watching
from executor.connections.open_connection import OpenConnection
from executor.core.config import config
from executor.core.deadline import Deadline

_CONNECT_SECONDS = 5
_CANCEL_SECONDS = 1
_TIMEOUT_CODES = (1969, 3024)  # These are MariaDB's and MySQL's own time limits.
# The server has too many connections or no memory, is shutting down, or has killed the statement or the session.
_UNAVAILABLE_CODES = (1037, 1038, 1040, 1041, 1053, 1203, 1226, 1317, 1927, 4031)
_CLIENT_CODES = range(2000, 3000)
# PyMySQL raises these too if what answers does not speak its protocol, or wants a login that it cannot make.
_CONNECT_ERRORS = (
    pymysql.Error,
    OSError,
    RowTooLargeError,
    struct.error,
    LookupError,
    ValueError,
    RuntimeError,
)


def literal(text: str) -> str:
    """Writes text in a form that no sql_mode or character set can read in another way."""
    return f"_utf8mb4 X'{text.encode().hex()}'"


def error_code(error: pymysql.Error) -> int:
    return error.args[0] if error.args and isinstance(error.args[0], int) else 0


def error_text(error: Exception) -> str:
    return str(error.args[-1]) if isinstance(error, pymysql.Error) and error.args else str(error)


def is_lost(error: pymysql.Error) -> bool:
    """Whether the error is about the server or the network, and not about the statement."""
    code = error_code(error)
    return not code or code in _CLIENT_CODES or code in _UNAVAILABLE_CODES


class Session:
    def __init__(self, target: Target, deadline: Deadline) -> None:
        self.target = target
        self.was_cancelled = False
        self.dialect = placeholders.mysql_dialect()
        self.utc_offset = ""  # This is that of the session's time zone, if it is the same all year.
        self._own_process = ""
        self.client = Client(
            target.tls_context(),
            requires_tls=target.requires_tls,
            host=target.host,
            user=target.user,
            password=target.password.encode(),
            database=target.database,
        )
        # TLS takes over the socket that it is given, so this one is kept for shutting it down.
        self._socket = _open_socket(target, min(_CONNECT_SECONDS, deadline.remaining()))

    def log_in(self) -> None:
        self.client.log_in(self._socket.dup())

    @property
    def is_mariadb(self) -> bool:
        return "MariaDB" in self.client.get_server_info()

    def ask(self, statement: str) -> list[list[str]]:
        """Runs one of Toolcrib's own statements, and returns its rows as text. NULL is the empty text."""
        self.client.run(statement)
        rows = iter(self.client.next_row, None)
        return [[(cell or b"").decode(errors="replace") for cell in row] for row in rows]

    def warnings(self) -> list[list[str]]:
        """Returns the level, code and message of each warning about the statement that has just ended."""
        return self.ask("SHOW WARNINGS LIMIT 1024") if self.client.has_warnings else []

    def begin(self, deadline: Deadline, *, writes: bool, max_rows: int | None) -> None:
        seconds = deadline.remaining()
        settings = [
            "NAMES utf8mb4",
            f"max_statement_time = {seconds + 0.001:.3f}"
            if self.is_mariadb
            else f"max_execution_time = {math.ceil(seconds * 1000)}",
            f"lock_wait_timeout = {math.ceil(seconds)}",
            f"innodb_lock_wait_timeout = {math.ceil(seconds)}",
            f"group_concat_max_len = {config.max_upstream_bytes}",
            f"sql_select_limit = {max_rows or 2**64 - 1}",
            "lc_messages = 'en_US', completion_type = 0",
        ]
        if self.is_mariadb:  # This is MySQL's default, and only its admins may set it.
            settings.append("max_error_count = 1024")
        if self.target.time_zone:
            settings.append(f"time_zone = {literal(self.target.time_zone)}")
        if writes:  # Otherwise a value that does not fit is cut, or replaced by zero.
            settings.append("sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES')")
        self.ask(f"SET {', '.join(settings)}")
        [[mode, zone, system_zone]] = self.ask("SELECT @@sql_mode, @@time_zone, @@system_time_zone")
        self.dialect = placeholders.mysql_dialect(
            backslash_escapes="NO_BACKSLASH_ESCAPES" not in mode, ansi_quotes="ANSI_QUOTES" in mode
        )
        self.utc_offset = _fixed_offset(system_zone if zone == "SYSTEM" else zone)
        if not self._own_process:
            self._own_process = self._find_own_process()
        if not writes:  # This would also hold after a statement that commits implicitly.
            self.ask("SET SESSION TRANSACTION READ ONLY")
        self.ask("START TRANSACTION")

    def _find_own_process(self) -> str:
        """Returns a query that finds this session. Its id alone could be another's, behind a load balancer."""
        identity = "SHA2(CONCAT_WS(' ', HEX(host), HEX(@@hostname), @@port), 256)"
        processes = "FROM information_schema.processlist WHERE id ="
        for number, digest in self.ask(f"SELECT id, {identity} {processes} CONNECTION_ID()"):
            return f"SELECT id {processes} {int(number)} AND {identity} = {literal(digest)}"
        return ""

    def cancel(self) -> None:
        """Has the server stop the running statement. That takes a second session."""
        self.was_cancelled = True
        with (
            contextlib.suppress(*_CONNECT_ERRORS),
            contextlib.closing(Session(self.target, Deadline(_CANCEL_SECONDS))) as other,
        ):
            timer = threading.Timer(_CANCEL_SECONDS, other.shut_down)
            timer.start()
            try:
                other.log_in()
                for [number] in other.ask(self._own_process):
                    other.ask(f"KILL QUERY {int(number)}")
            finally:
                timer.cancel()

    def watched(self, deadline: Deadline) -> contextlib.AbstractContextManager[None]:
        return watching(deadline, lambda: self.cancel() if self._own_process else None, self._socket.dup)

    def shut_down(self) -> None:
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.client.close()
        self._socket.close()


def _open_socket(target: Target, seconds: float) -> socket.socket:
    if not target.unix_socket:
        connected = socket.create_connection((target.host, target.port), seconds)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connected
    with socket.socket(socket.AF_UNIX) as local:
        local.settimeout(seconds)
        local.connect(target.unix_socket)
        return local.dup()


def _fixed_offset(zone: str) -> str:
    if zone in ("UTC", "Etc/UTC"):
        return "+00:00"
    return zone if re.fullmatch(r"[+-]\d\d:\d\d", zone) else ""


def _connect(connection: OpenConnection, deadline: Deadline) -> Session:
    session = Session(parse_url(connection.url), deadline)
    try:
        with session.watched(Deadline(_CONNECT_SECONDS, deadline)):
            session.log_in()
    except BaseException:
        session.close()
        raise
    return session


def _begin(connection: OpenConnection, deadline: Deadline, writes: bool, max_rows: int | None) -> Session:
    """Returns a pooled or new session in which a transaction has begun."""
    while True:
        pooled: Session | None = connection.pool.take()
        session = pooled or _connect(connection, deadline)
        try:
            with session.watched(deadline):
                session.begin(deadline, writes=writes, max_rows=max_rows)
            return session
        except BaseException as error:
            session.close()
            if not (pooled and isinstance(error, pymysql.Error)):  # A restart breaks pooled sessions.
                raise


@contextlib.contextmanager
def transaction(
    connection: OpenConnection, deadline: Deadline, *, writes: bool = False, max_rows: int | None = None
) -> Iterator[Session]:
    """Rolls back whatever the block does not commit. A SELECT without a LIMIT of its own stops at `max_rows`.

    Raises TimeoutError at the deadline, and a Failure if the server is lost. Other errors are the caller's.
    """
    try:
        session = _begin(connection, deadline, writes, max_rows)
    except _CONNECT_ERRORS as error:
        deadline.remaining()
        raise connection.unreachable(error_text(error)) from None
    is_reusable = False
    try:
        with session.watched(deadline):
            try:
                yield session
            finally:
                is_reusable = _clean_up(session)
    except pymysql.Error as error:
        if deadline.passed or error_code(error) in _TIMEOUT_CODES:
            raise TimeoutError from None
        if is_lost(error):
            raise connection.unreachable(error_text(error)) from None
        raise
    finally:
        if is_reusable and not session.was_cancelled:
            connection.pool.put_back(session)
        else:
            session.close()


def _clean_up(session: Session) -> bool:
    """Returns whether the session is as good as new."""
    if not session.client.open:
        return False
    if session.client.has_unread_rows:  # The protocol has no other way to stop them.
        session.cancel()
        return False
    try:
        session.client.reset()
    except pymysql.Error:
        return False
    return True
