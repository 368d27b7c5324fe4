"""Read-only queries on a SQLite file."""

import contextlib
import itertools
import sqlite3
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from django.conf import settings

from executor.connections.engines.rows import collect, query_failure
from executor.connections.open_connection import OpenConnection
from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import Failure, too_big_a_result
from registry import jsontext

OWN_DATABASE = "it points at Toolcrib's own database."

_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_DESCRIBING = {
    "table_info",
    "table_xinfo",
    "table_list",
    "index_list",
    "index_info",
    "foreign_key_list",
    "data_version",
}
_DOWN = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_NOTADB,
}


def file_of(url: str) -> Path:
    """sqlite:///relative or sqlite:////absolute. A relative path starts at the data folder."""
    written = url.partition(":///")[2].partition("?")[0]
    return Path(config.data_dir).expanduser().absolute() / unquote(written.removeprefix("file:"))


def is_own_database(url: str) -> bool:
    own = settings.DATABASES["default"]
    try:
        return own["ENGINE"].endswith("sqlite3") and file_of(url).samefile(str(own["NAME"]))
    except (OSError, ValueError):
        return False


def _authorize(action: int, subject: str | None, *_: str | None) -> int:
    # Opening a virtual table, such as json_each, asks to update the schema table without doing so.
    harmless = (action == sqlite3.SQLITE_UPDATE and subject == "sqlite_master") or (
        action == sqlite3.SQLITE_PRAGMA and (subject or "").lower() in _DESCRIBING
    )
    return sqlite3.SQLITE_OK if action in _READING or harmless else sqlite3.SQLITE_DENY


class _Connection(sqlite3.Connection):
    file_identity: tuple[int, int]


def _open(link: OpenConnection) -> _Connection:
    path = file_of(link.fields["url"])
    try:
        status = path.stat()
    except (OSError, ValueError) as error:
        raise link.unreachable(str(error)) from None
    while kept := link.pool.take():
        if kept.file_identity == (status.st_dev, status.st_ino):
            return kept  # type: ignore[no-any-return]
        kept.close()  # The file has been replaced, as a nightly export would do.
    if is_own_database(link.fields["url"]):
        raise link.misconfigured(OWN_DATABASE)
    if not path.is_file():
        raise link.unreachable(f"{path} is not a file.")
    connection = sqlite3.connect(
        f"{path.as_uri()}?mode=ro",
        0.2,
        isolation_level=None,
        check_same_thread=False,
        factory=_Connection,
        uri=True,
    )
    connection.file_identity = (status.st_dev, status.st_ino)
    connection.text_factory = lambda raw: raw.decode(errors="replace")
    connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, config.max_upstream_bytes)
    connection.setlimit(sqlite3.SQLITE_LIMIT_LIKE_PATTERN_LENGTH, 1000)  # One LIKE cannot be interrupted.
    connection.set_authorizer(_authorize)
    return connection


def fetch(
    link: OpenConnection, query: str, values: dict[str, Any], most: int, deadline: Deadline
) -> list[dict[str, Any]]:
    bound = {name: jsontext.dumps(v) if isinstance(v, list | dict) else v for name, v in values.items()}
    while True:
        try:
            connection = _open(link)
            try:
                connection.set_progress_handler(lambda: deadline.passed, 2000)
                with contextlib.closing(connection.execute(query, bound)) as cursor:
                    return collect(
                        [column[0] for column in cursor.description or ()], itertools.islice(cursor, most)
                    )
            finally:
                link.pool.put_back(connection)
        except OverflowError:
            raise query_failure("an integer is too large for SQLite.", bad_value=True) from None
        except sqlite3.Error as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code == sqlite3.SQLITE_INTERRUPT:
                raise TimeoutError from None
            if code != sqlite3.SQLITE_BUSY or deadline.passed:  # Otherwise a writer has the file; wait on.
                raise _failure(link, code, error) from None


def _failure(link: OpenConnection, code: int, error: sqlite3.Error) -> Failure:
    if code in _DOWN:
        return link.unreachable(str(error))
    if code == sqlite3.SQLITE_TOOBIG:
        return too_big_a_result(config.max_result_bytes)
    if code == sqlite3.SQLITE_AUTH or "not authorized" in str(error):
        return query_failure("only reading is allowed.", bad_value=False)
    return query_failure(f"{str(error).rstrip('.')}.", bad_value=False)
