"""Read-only queries on a SQLite file."""

import contextlib
import itertools
import re
import sqlite3
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, TypeVar
from urllib.parse import unquote

from django.conf import settings

from executor.connections import placeholders
from executor.connections.engines.base import OWN_DATABASE, QueryMistake
from executor.connections.engines.lists import ListSyntax, expand_lists
from executor.connections.engines.rows import collect_rows, query_failure, unsendable_text
from executor.connections.open_connection import OpenConnection
from executor.core.config import config
from executor.core.deadline import Deadline
from executor.core.errors import Failure
from registry import jsontext

Parameters = dict[str, Any] | list[Any]
_Result = TypeVar("_Result")

PROBE_QUERY = "SELECT count(*) AS n FROM sqlite_master WHERE type = 'table'"

# The last group is the word of the query that SQLite complains about.
_UNKNOWN_WORD = re.compile(
    r'near "([^"]+)": syntax error|no such \w+: (?:main\.)?(\S+)|unrecognized token: "(.)|column name: (\S+)'
)
_ONLY_READING = "only reading is allowed."
WRITE_ACTIONS = {sqlite3.SQLITE_INSERT, sqlite3.SQLITE_UPDATE, sqlite3.SQLITE_DELETE}
_R_TREE_SUFFIXES = ("_node", "_rowid", "_parent")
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
    "index_xinfo",
    "foreign_key_list",
    "data_version",
}
UNREACHABLE_CODES = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_NOTADB,
}
_LISTS = ListSyntax("IN ()", "NOT IN ()")
# A database keeps its latest statements, and each parameter takes memory in them.
_MAX_POOLED_PARAMETERS = 1000
_MAX_REMEMBERED_QUERIES = 128
_MAX_COLUMNS = 2000  # SQLite's own limit.
_LARGEST_VALUES_IN_A_ROW = 8  # A row may hold as many bytes as this many values of the largest size.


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
    # Opening an R-tree prepares writes to its own tables. None can run, because the file is opened read-only.
    for_r_tree = action in WRITE_ACTIONS and (subject or "").endswith(_R_TREE_SUFFIXES)
    return sqlite3.SQLITE_OK if action in _READ_ACTIONS or harmless or for_r_tree else sqlite3.SQLITE_DENY


class Database(sqlite3.Connection):
    file_identity: tuple[int, int]  # The device and the inode.
    column_counts: dict[str, int]  # These are remembered by query.


def _file_identity(connection: OpenConnection) -> tuple[int, int]:
    try:
        status = _file_path(connection.url).stat()
    except (OSError, ValueError) as error:
        raise connection.unreachable(str(error)) from None
    return status.st_dev, status.st_ino


def _take_or_open(connection: OpenConnection) -> Database:
    """Returns a pooled database if it is still the same file, and otherwise opens the file."""
    identity = _file_identity(connection)
    while pooled := connection.pool.take():
        if pooled.file_identity == identity:
            return pooled  # type: ignore[no-any-return]
        pooled.close()  # The file has been replaced, as a nightly export would do.
    database = open_file(connection)
    replace_printf(database)
    return database


def open_file(connection: OpenConnection, mode: Literal["ro", "rw"] = "ro") -> Database:
    path = _file_path(connection.url)
    identity = _file_identity(connection)
    if _is_own_database(connection.url):
        raise connection.misconfigured(OWN_DATABASE)
    if not path.is_file():
        raise connection.unreachable(f"{path} is not a file.")
    database = sqlite3.connect(
        f"{path.as_uri()}?mode={mode}",
        timeout=0.2,
        isolation_level=None,
        check_same_thread=False,
        factory=Database,
        uri=True,
    )
    database.file_identity = identity
    database.column_counts = {}
    database.text_factory = _decode
    database.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)
    database.setlimit(sqlite3.SQLITE_LIMIT_LIKE_PATTERN_LENGTH, 1000)  # One LIKE cannot be interrupted.
    database.set_authorizer(_authorize)
    return database


def _decode(raw: bytes) -> str:
    return raw.decode(errors="replace")


def replace_printf(database: Database) -> None:
    """Makes a text that is too long an error. SQLite's own printf gives NULL for it, which is a wrong answer."""
    original = sqlite3.connect(":memory:", check_same_thread=False)
    original.text_factory = _decode  # A precision counts bytes, so it can cut a character in half.
    original.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, config.max_upstream_bytes)

    def printf(*arguments: Any) -> str | None:
        if not arguments or arguments[0] in (None, ""):
            return None
        # With a first character, the text is NULL only if it is too long.
        statement = f"SELECT printf('.' || {', '.join('?' * len(arguments))})"
        with contextlib.suppress(sqlite3.DataError):
            if text := original.execute(statement, arguments).fetchone()[0]:
                return str(text[1:])
        raise OverflowError  # SQLite reports this as a value that is too large.

    for name in ("printf", "format"):
        database.create_function(name, -1, printf, deterministic=True)
    weakref.finalize(database, original.close)


def _column_count(database: Database, query: str, bound: Parameters) -> int:
    """Returns how many values each row of the query has, without running it."""
    try:
        with contextlib.closing(database.execute(f"EXPLAIN {query}", bound)) as program:
            return next((count for _, opcode, _, count, *_ in program if opcode == "ResultRow"), 1)
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_ERROR:
            raise
        return _MAX_COLUMNS  # Running the query itself reports what is wrong with it.


def limit_row_size(database: Database, query: str, bound: Parameters) -> int:
    """Gives each column an equal share of what a row may hold, and returns that share in bytes.

    SQLite loads a whole row before Python sees any of it, and can only limit the size of each value.
    """
    largest = config.max_upstream_bytes
    if query not in database.column_counts:
        if len(database.column_counts) >= _MAX_REMEMBERED_QUERIES:
            database.column_counts.clear()
        database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, largest)
        database.column_counts[query] = _column_count(database, query, bound)
    share = min(largest, largest * _LARGEST_VALUES_IN_A_ROW // database.column_counts[query])
    database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, share)
    return share


def bind(query: str, values: dict[str, Any]) -> tuple[str, Parameters]:
    """Returns the query as SQLite gets it, and its parameters."""
    expanded, values = expand_lists(query, values, _LISTS)
    bound = {name: jsontext.dumps(v) if isinstance(v, list | dict) else v for name, v in values.items()}
    if expanded == query:
        return query, bound
    in_order = []

    # SQLite finds a parameter's name by a linear search, which is too slow for the items of a long list.
    def placeholder(use: placeholders.Use) -> str:
        in_order.append(bound[use.name])
        return "?"

    return placeholders.rewrite(expanded, placeholder), in_order


def fetch(
    connection: OpenConnection, query: str, values: dict[str, Any], max_rows: int, deadline: Deadline
) -> list[dict[str, Any]]:
    query, bound = bind(query, values)
    max_value_bytes = config.max_upstream_bytes
    needs_own_printf = False
    while True:
        try:
            database = open_file(connection) if needs_own_printf else _take_or_open(connection)
            try:
                database.set_progress_handler(lambda: deadline.passed, 2000)
                max_value_bytes = limit_row_size(database, query, bound)
                with contextlib.closing(database.execute(query, bound)) as cursor:
                    return collect_rows(
                        [column[0] for column in cursor.description or ()], itertools.islice(cursor, max_rows)
                    )
            finally:
                if needs_own_printf or len(bound) > _MAX_POOLED_PARAMETERS:
                    database.close()
                else:
                    connection.pool.put_back(database)
        except OverflowError:
            raise query_failure("an integer is too large for SQLite.", bad_value=True) from None
        except UnicodeEncodeError as error:
            raise unsendable_text(error) from None
        except sqlite3.Error as error:
            code = primary_code(error)
            if str(error) == "user-defined function raised exception" and not needs_own_printf:
                needs_own_printf = True  # Python cannot pass text that is not UTF-8 to the replacement.
                continue
            if code == sqlite3.SQLITE_INTERRUPT:
                raise TimeoutError from None
            if code == sqlite3.SQLITE_TOOBIG:
                raise too_large_a_value(max_value_bytes) from None
            if code != sqlite3.SQLITE_BUSY or deadline.passed:  # While a writer has the file, try again.
                raise _failure(connection, error) from None


def find_mistake(connection: OpenConnection, query: str, deadline: Deadline) -> QueryMistake | None:
    def check(database: Database) -> QueryMistake | None:
        return QueryMistake(_ONLY_READING, 1) if _would_write(database, query) else None

    return mistake_from(check, connection, query, deadline)


def mistake_from(
    check: Callable[[Database], QueryMistake | None],
    connection: OpenConnection,
    query: str,
    deadline: Deadline,
) -> QueryMistake | None:
    """Returns what `check` finds, or SQLite's complaint about the query that it compiles."""
    while True:
        try:
            # A pooled database would not notice that the schema has changed, since nothing is run.
            with contextlib.closing(open_file(connection)) as database:
                return check(database)
        except sqlite3.Error as error:
            if primary_code(error) not in UNREACHABLE_CODES:
                return QueryMistake(_explain_error(error), _line_of(error, query))
            if primary_code(error) != sqlite3.SQLITE_BUSY or deadline.passed:
                raise connection.unreachable(str(error)) from None


def _would_write(database: Database, query: str) -> bool:
    """Compiles the query, and raises if SQLite refuses it. The authorizer is not asked about every write."""
    statement = query[len(query) - len(placeholders.code_of(query).lstrip("; \t\r\n")) :]
    explained = query if placeholders.first_word(query) == "EXPLAIN" else f"EXPLAIN {statement}"
    program = with_any_arguments(explained, database.execute)
    return explained != query and any(
        opcode == "Vacuum" or (opcode == "Transaction" and writes) for _, opcode, _, writes, *_ in program
    )


def with_any_arguments(query: str, compile_query: Callable[[str, Parameters], _Result]) -> _Result:
    names = placeholders.names_in(query)
    try:
        return compile_query(*bind(query, dict.fromkeys(names)))
    except sqlite3.OperationalError as error:
        if not re.search(r"row value misused|element has|sub-select returns", str(error)):
            raise
        # In `(a, b) IN (:pairs)` no single value fits, but an empty list does.
        return compile_query(*bind(query, {name: [] for name in names}))


def _line_of(error: sqlite3.Error, query: str) -> int:
    if complaint := _UNKNOWN_WORD.search(str(error)):
        word = re.escape(complaint[complaint.lastindex or 0])
        pattern = re.compile(rf"\b{word}\b" if word[0].isalnum() else word, re.IGNORECASE)
        if place := pattern.search(placeholders.code_of(query)) or pattern.search(query):
            return query.count("\n", 0, place.start()) + 1
    return query.rstrip().count("\n") + 1 if str(error) == "incomplete input" else 1


def too_large_a_value(limit: int) -> Failure:
    message = (
        f"A value is larger than {limit:,} bytes, the most for a query with this many columns. "
        "Ask for less at a time."
    )
    return Failure("resource_limit", message, started=True)


def primary_code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _failure(connection: OpenConnection, error: sqlite3.Error) -> Failure:
    if primary_code(error) in UNREACHABLE_CODES:
        return connection.unreachable(str(error))
    return query_failure(_explain_error(error), bad_value=False)


def _explain_error(error: sqlite3.Error) -> str:
    # SQLite reports a refused function, such as load_extension, under its general error code.
    if primary_code(error) == sqlite3.SQLITE_AUTH or "not authorized" in str(error):
        return _ONLY_READING
    return f"{str(error).rstrip('.')}."
