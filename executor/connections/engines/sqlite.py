"""Read-only queries on a SQLite file."""

import contextlib
import itertools
import re
import sqlite3
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from django.conf import settings

from executor.connections.engines.base import OWN_DATABASE
from executor.connections.engines.rows import collect_rows, query_failure
from executor.connections.open_connection import OpenConnection
from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import Failure, too_big_a_result
from registry import jsontext

PROBE_QUERY = "SELECT count(*) AS n FROM sqlite_master WHERE type = 'table'"
UNKNOWN_WORD = re.compile(
    r'near "([^"]+)": syntax error|no such (?:column|table|function): (\S+)|unrecognized token: "(.)'
)

_READ_ACTIONS = {
    sqlite3.SQLITE_SELECT,
    sqlite3.SQLITE_READ,
    sqlite3.SQLITE_FUNCTION,
    sqlite3.SQLITE_RECURSIVE,
}
_READ_PRAGMAS = {
    "table_info",
    "table_xinfo",
    "table_list",
    "index_list",
    "index_info",
    "foreign_key_list",
    "data_version",
}
_UNREACHABLE_CODES = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_NOTADB,
}


def describe_probe(row: dict[str, Any]) -> str:
    return f"Opened the file. Tables: {row['n']}."


def url_problem(connection: OpenConnection) -> str | None:
    return f"Cannot be used: {OWN_DATABASE}" if _is_own_database(connection.url) else None


def _file_path(url: str) -> Path:
    """Reads sqlite:///relative or sqlite:////absolute. A relative path starts at the data folder."""
    written = url.partition(":///")[2].partition("?")[0]
    return Path(config.data_dir).expanduser().absolute() / unquote(written.removeprefix("file:"))


def _is_own_database(url: str) -> bool:
    own = settings.DATABASES["default"]
    try:
        return own["ENGINE"].endswith("sqlite3") and _file_path(url).samefile(str(own["NAME"]))
    except (OSError, ValueError):
        return False


def _authorize(action: int, subject: str | None, *_: str | None) -> int:
    """SQLite asks this about each action of a statement. Only reading is allowed."""
    # Opening a virtual table, such as json_each, asks to update the schema table without doing so.
    harmless = (action == sqlite3.SQLITE_UPDATE and subject == "sqlite_master") or (
        action == sqlite3.SQLITE_PRAGMA and (subject or "").lower() in _READ_PRAGMAS
    )
    return sqlite3.SQLITE_OK if action in _READ_ACTIONS or harmless else sqlite3.SQLITE_DENY


class _Database(sqlite3.Connection):
    file_identity: tuple[int, int]  # The device and the inode.


def _open(connection: OpenConnection) -> _Database:
    """Returns a pooled database if it is still the same file, and otherwise opens the file read-only."""
    path = _file_path(connection.url)
    try:
        status = path.stat()
    except (OSError, ValueError) as error:
        raise connection.unreachable(str(error)) from None
    while pooled := connection.pool.take():
        if pooled.file_identity == (status.st_dev, status.st_ino):
            return pooled  # type: ignore[no-any-return]
        pooled.close()  # The file has been replaced, as a nightly export would do.
    if _is_own_database(connection.url):
        raise connection.misconfigured(OWN_DATABASE)
    if not path.is_file():
        raise connection.unreachable(f"{path} is not a file.")
    database = sqlite3.connect(
        f"{path.as_uri()}?mode=ro",
        timeout=0.2,
        isolation_level=None,
        check_same_thread=False,
        factory=_Database,
        uri=True,
    )
    database.file_identity = (status.st_dev, status.st_ino)
    database.text_factory = lambda raw: raw.decode(errors="replace")
    database.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, config.max_upstream_bytes)
    database.setlimit(sqlite3.SQLITE_LIMIT_LIKE_PATTERN_LENGTH, 1000)  # One LIKE cannot be interrupted.
    database.set_authorizer(_authorize)
    return database


def fetch(
    connection: OpenConnection, query: str, values: dict[str, Any], max_rows: int, deadline: Deadline
) -> list[dict[str, Any]]:
    bound = {name: jsontext.dumps(v) if isinstance(v, list | dict) else v for name, v in values.items()}
    while True:
        try:
            database = _open(connection)
            try:
                database.set_progress_handler(lambda: deadline.passed, 2000)
                with contextlib.closing(database.execute(query, bound)) as cursor:
                    return collect_rows(
                        [column[0] for column in cursor.description or ()], itertools.islice(cursor, max_rows)
                    )
            finally:
                connection.pool.put_back(database)
        except OverflowError:
            raise query_failure("an integer is too large for SQLite.", bad_value=True) from None
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # The low byte is the primary code.
            if code == sqlite3.SQLITE_INTERRUPT:
                raise TimeoutError from None
            if code != sqlite3.SQLITE_BUSY or deadline.passed:  # While a writer has the file, try again.
                raise _failure(connection, code, error) from None


def _failure(connection: OpenConnection, code: int, error: sqlite3.Error) -> Failure:
    if code in _UNREACHABLE_CODES:
        return connection.unreachable(str(error))
    if code == sqlite3.SQLITE_TOOBIG:
        return too_big_a_result(config.max_result_bytes)
    # SQLite reports a refused function, such as load_extension, under its general error code.
    if code == sqlite3.SQLITE_AUTH or "not authorized" in str(error):
        return query_failure("only reading is allowed.", bad_value=False)
    return query_failure(f"{str(error).rstrip('.')}.", bad_value=False)
