"""What the engines share in order to run a statement that writes."""

import enum
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from executor.connections.engines.rows import collect_rows
from executor.core.errors import Delivery, Failure

VERBS = ("INSERT", "UPDATE", "DELETE", "MERGE", "REPLACE")
ONE_WRITE = "Must be one INSERT, UPDATE, DELETE, MERGE or REPLACE."
_WORD_OR_BRACKET = re.compile(r"\w+|[()]")
_WITH_VERBS = (*VERBS, "SELECT", "VALUES", "TABLE")


@dataclass(frozen=True)
class Write:
    text: str
    values: dict[str, Any]
    max_affected_rows: int
    is_trial: bool  # It will be rolled back, whatever it does.


class Change(NamedTuple):
    """What a statement has done, in a transaction that is still open."""

    affected: int
    rows: list[dict[str, Any]]
    commit: Callable[[], None]  # Raises `commit_lost` unless it knows what became of the change.


class Unsupported(Exception):
    """The statement's rows could not be counted truly, or a rollback could not undo it. It has not been run."""


class Constraint(enum.Enum):
    """Each has the advice for a caller who broke it."""

    UNIQUE = "a row with this value already exists. Use another value, or change that row instead."
    MISSING_PARENT = "it refers to a row that does not exist. Look up an existing one, or create it first."
    HAS_CHILDREN = "other rows still refer to this one. Delete or change those first."
    FOREIGN_KEY = "it refers to a row that does not exist, or other rows still refer to this one."
    NOT_NULL = "a required value is missing. Give one that is not null."
    CHECK = "it breaks a rule of the table. Send a value that meets the rule."
    TOO_LONG = "it is too long for its column. Send a shorter one."
    OUT_OF_RANGE = "it is outside the range of its column."
    WRONG_TYPE = "it does not fit the type of its column. Send a value of that type."
    TRIGGER = "a rule of the database forbids this change."

    def failure(self, detail: str) -> Failure:
        message = f"The database refused a value: {self.value} The database says: {detail.rstrip('.')}."
        return Failure("upstream_error", message, fault="caller", started=True)


def statement_failure(message: str) -> Failure:
    return Failure("tool_error", f"The database refused the statement: {message}", started=True)


def conflict_failure() -> Failure:
    message = "The database gave way to another transaction on the same rows. Try again."
    return Failure("unavailable", message, fault="upstream", started=True)


def commit_lost(cause: str) -> Failure:
    message = "The database did not answer the request to commit."
    return Failure("upstream_error", message, started=True, delivery=Delivery.INTERRUPTED, traceback=cause)


def verb_of(code: str) -> str:
    """Returns a statement's first word in upper case, or else the one that follows its WITH clause."""
    tokens = (found[0].upper() for found in _WORD_OR_BRACKET.finditer(code))
    first = next(tokens, "")
    if first != "WITH":
        return first
    depth = 0
    previous = first
    for token in tokens:
        if depth == 0 and token in _WITH_VERBS and previous not in ("WITH", "RECURSIVE"):
            return token
        depth += (token == "(") - (token == ")")
        previous = token
    return ""


def is_one_write(code: str) -> bool:
    return verb_of(code) in VERBS and ";" not in code.rstrip("; \t\r\n\f")


def require_one_write(code: str) -> str:
    """Returns the statement's verb. `code` is the statement without its strings and comments."""
    if not is_one_write(code):
        raise Unsupported(ONE_WRITE)
    return verb_of(code)


def refuse_calls(code: str, functions: Collection[str]) -> None:
    for call in re.finditer(r"(?<!\w)(\w++)\s*+\(", code):
        if call[1].lower() in functions:
            raise Unsupported(f"It calls {call[1]}, which a rollback cannot undo.")


def returned_rows(
    columns: Sequence[str], rows: Iterable[Sequence[Any]], write: Write
) -> tuple[int, list[dict[str, Any]]]:
    """Counts the rows of a RETURNING clause, and keeps no more of them than the statement may change."""
    remaining = iter(rows)
    kept = collect_rows(columns, itertools.islice(remaining, write.max_affected_rows))
    return len(kept) + sum(1 for _ in remaining), kept
