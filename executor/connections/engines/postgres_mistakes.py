"""Finds what is wrong with a PostgreSQL query, whatever its arguments will be."""

import re

import psycopg

from executor.connections.engines.base import QueryMistake
from executor.connections.engines.postgres_statements import (
    OPEN_TYPE,
    as_only_reading,
    describe_error,
    explain_error,
    parameter_places,
    parse,
)
from executor.connections.engines.postgres_types import Session

# No type of argument mends these.
_CERTAIN_ERRORS = (
    psycopg.errors.SyntaxError,
    psycopg.errors.FeatureNotSupported,
    psycopg.errors.InvalidCursorDefinition,
    psycopg.errors.InvalidSchemaName,
    psycopg.errors.UndefinedTable,
    psycopg.errors.UndefinedColumn,
    psycopg.errors.AmbiguousColumn,
    psycopg.errors.DuplicateAlias,
    psycopg.errors.GroupingError,
    psycopg.errors.InsufficientPrivilege,
)
_CALL = re.compile(r"(?:\w+\.)*(\w+)\s*\(")
_INTEGER = psycopg.postgres.types["int4"].oid
_MAX_GUESSES = 20


def find_mistake(database: Session, query: str, *, writes: bool = False) -> QueryMistake | None:
    """`query` has $1 in place of :name."""
    statement = query if writes else as_only_reading(query)
    explain = describe_error if writes else explain_error
    uses = parameter_places(statement)
    types = [OPEN_TYPE] * (max(uses.values(), default=-1) + 1)
    for _ in range(_MAX_GUESSES):
        error = parse(database, statement, types)
        if error is None:
            return None
        position = int(error.diag.statement_position or 0) - 1
        if (
            not uses
            or isinstance(error, _CERTAIN_ERRORS)
            or _calls_no_function(database, error, statement[position:])
        ):
            lines_after = statement.count("\n", max(position, 0))
            return QueryMistake(explain(error), query.count("\n") - lines_after + 1)
        # PostgreSQL stops at its first doubt, as in `:page * :size`. A guess lets it go on to the names after that.
        untyped = [start for start, index in uses.items() if types[index] == OPEN_TYPE]
        if not untyped or isinstance(error, psycopg.errors.IndeterminateDatatype):
            break
        types[uses[min(untyped, key=lambda start: abs(start - position))]] = _INTEGER
    return None


def _calls_no_function(database: Session, error: psycopg.Error, code: str) -> bool:
    """Tells whether the complaint is about a function that exists for no types at all."""
    call = _CALL.match(code)
    if not call or not isinstance(error, psycopg.errors.UndefinedFunction):
        return False
    # The name may be a type's, used as a cast, or a keyword such as IN.
    known = """SELECT FROM pg_proc WHERE proname = %(name)s UNION ALL SELECT FROM pg_type WHERE typname = %(name)s
        UNION ALL SELECT FROM pg_get_keywords() WHERE word = %(name)s"""
    return not database.execute(known, {"name": call[1].lower()}).rowcount
