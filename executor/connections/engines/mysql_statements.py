"""Prepares and executes a statement on MySQL and MariaDB, with its values apart from its text."""

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import pymysql

from executor.connections import placeholders
from executor.connections.engines.base import QueryMistake
from executor.connections.engines.lists import ListSyntax, expand_lists
from executor.connections.engines.mysql_adapter import RowTooLargeError
from executor.connections.engines.mysql_sessions import Session, error_code, error_text, is_lost, literal
from executor.connections.engines.rows import missing_value, query_failure, too_deep_a_value, unsendable_text
from executor.core.config import config
from executor.core.errors import Failure, too_big_a_result
from registry import jsontext

SYNTAX_ERROR = 1064
BUSY_CODES = (1020, 1205, 1213)  # Another transaction changed the row, holds its lock, or is in a deadlock.

# These are about the number of columns in a row and about collations, which other arguments may mend.
_DEPENDS_ON_ARGUMENTS = (1241, 1253, 1267, 1270, 1271)
_STRAY_PARAMETER = "there is no value for ?. Write :name for each argument."
_NO_ROWS = "(SELECT {nulls} FROM DUAL WHERE FALSE)"
_LISTS = ListSyntax(f"IN {_NO_ROWS}", f"NOT IN {_NO_ROWS}")
_MAX_DIGITS = 65
# The server only warns that it has cut a GROUP_CONCAT, a long text or a recursive query short.
_INCOMPLETE_RESULT_CODES = ("1260", "1301", "1931")
_NOT_OF_ITS_TYPE = re.compile(r"(?:Truncated i|I)ncorrect (?P<type>\w+) value: '(?P<value>.*)'", re.DOTALL)
_QUOTED_CHARACTERS = 100  # A warning may quote no more of a value than this.


class Statement(NamedTuple):
    text: str  # It has ? in place of :name.
    values: list[Any]


def bind(session: Session, text: str, values: dict[str, Any]) -> Statement:
    text = placeholders.without_final_semicolon(text, session.dialect)
    text, values = expand_lists(text, values, _LISTS, session.dialect)
    if "?" in placeholders.code_of(text, session.dialect):
        raise query_failure(_STRAY_PARAMETER, bad_value=False)
    in_order = []

    def placeholder(use: placeholders.Use) -> str:
        if use.name not in values:
            raise missing_value(use.name)
        in_order.append(values[use.name])
        return "?"

    return Statement(placeholders.rewrite(text, placeholder, session.dialect), in_order)


def prepare(session: Session, text: str) -> None:
    """Has the server check the words and names of one statement, without running it."""
    # PREPARE takes its text only as a quoted string or from a variable.
    session.ask(f"SET @toolcrib = {literal(text)}")
    session.ask("PREPARE toolcrib FROM @toolcrib")


def execute(session: Session, values: list[Any]) -> None:
    """Starts the statement that was prepared last."""
    names = [f"@toolcrib_{index}" for index in range(len(values))]
    if values:
        assignments = (f"{name} = {_constant(value)}" for name, value in zip(names, values, strict=True))
        session.ask(f"SET {', '.join(assignments)}")
    session.client.run(f"EXECUTE toolcrib USING {', '.join(names)}" if values else "EXECUTE toolcrib")


def _constant(value: Any) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, int):
        if abs(value) >= 10**_MAX_DIGITS:
            raise query_failure(f"an integer may have at most {_MAX_DIGITS} digits.", bad_value=True)
        return str(int(value))
    if isinstance(value, float):
        return f"{value:.17e}"
    return literal(value if isinstance(value, str) else jsontext.dumps(value))


def refuse_if_misleading(warnings: list[list[str]], values: list[Any]) -> None:
    """Raises if a statement gave a wrong answer, of which the server only warns."""
    if not warnings:
        return
    texts = {value[:_QUOTED_CHARACTERS] for value in values if isinstance(value, str)}
    has_numbers = any(isinstance(value, int | float) for value in values)
    for _, code, message in warnings:
        if code in _INCOMPLETE_RESULT_CODES:
            raise Failure("resource_limit", f"The database cut the result short: {message}.", started=True)
        mismatch = _NOT_OF_ITS_TYPE.match(message)
        # Compared with a number, "7 apples" is 7 and any word is 0.
        if mismatch and mismatch["value"][:_QUOTED_CHARACTERS] in texts:
            raise query_failure(f"{message}. Send a value of that type.", bad_value=True)
        if mismatch and has_numbers and mismatch["type"] in ("DOUBLE", "DECIMAL"):
            raise query_failure(
                "a number was compared with text, where 0 would match any word. Send it as a string.",
                bad_value=True,
            )


def explain_error(error: pymysql.Error) -> str:
    message = error_text(error)
    if error_code(error) == SYNTAX_ERROR:
        message = re.sub(r"^You have an error .*? to use near", "syntax error near", message)
    return f"{message.rstrip('.')}."


def _line_of(error: pymysql.Error, code: str) -> int:
    """Returns the line of the statement that the complaint is about, or else 1."""
    message = error_text(error)
    if found := re.search(r"at line (\d+)$", message):
        return int(found[1])
    name = re.search(r"(?:'|FUNCTION )(?:[^'. ]*\.)*(\w+)", message)
    place = name and re.search(rf"\b{name[1]}\b", code, re.IGNORECASE)
    return code.count("\n", 0, place.start()) + 1 if place else 1


def find_mistake(
    session: Session,
    text: str,
    check: Callable[[Session, str], object],
    explain: Callable[[pymysql.Error], str] = explain_error,
) -> QueryMistake | None:
    """Returns what `check` raises about the text, unless other arguments could mend that."""
    names = placeholders.names_in(text, session.dialect)
    code = placeholders.code_of(text, session.dialect)
    if "?" in code:
        return QueryMistake(_STRAY_PARAMETER, code.count("\n", 0, code.index("?")) + 1)
    try:
        check(session, bind(session, text, dict.fromkeys(names)).text)
    except pymysql.Error as error:
        if is_lost(error) or error_code(error) in BUSY_CODES:
            raise
        if not (names and error_code(error) in _DEPENDS_ON_ARGUMENTS):
            return QueryMistake(explain(error), _line_of(error, text))
    return None


@contextlib.contextmanager
def value_failures() -> Iterator[None]:
    """Turns the errors about a value that cannot be sent or read into failures."""
    try:
        yield
    except RecursionError:
        raise too_deep_a_value() from None
    except RowTooLargeError:
        raise too_big_a_result(config.max_result_bytes) from None
    except UnicodeEncodeError as error:
        raise unsendable_text(error) from None
