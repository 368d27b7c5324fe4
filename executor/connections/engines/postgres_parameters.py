"""Turns JSON arguments into PostgreSQL's parameters, each with a type that suits its place in the query."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import psycopg
from psycopg.adapt import Dumper, PyFormat

from executor.connections import placeholders
from executor.connections.engines.postgres_statements import (
    OPEN_TYPE,
    parameter_places,
    parameter_types,
    parse,
    split_command,
)
from executor.connections.engines.postgres_types import Session, layout_of
from executor.connections.engines.rows import query_failure
from registry import jsontext

_TYPES = psycopg.postgres.types
_JSON_TYPES = (_TYPES["json"].oid, _TYPES["jsonb"].oid)
_NULL_TEST = re.compile(r"\s+IS\s+(?:NOT\s+)?NULL\b", re.IGNORECASE)
_OPERATOR_SIGNS = tuple("+-*/<>=~!@#%^&|?")
_DECIMAL_CAST = re.compile(r"\s*(?:::|AS\s)\s*(?:numeric|decimal)\b", re.IGNORECASE)
_NUMBER = re.compile(r"\$(\d+)")
_SEPARATOR = re.compile(r",|\b(?:AND|OR)\b", re.IGNORECASE)
_MAX_CHANGES = 100  # Each costs a round trip. A function takes at most 100 arguments.
# PostgreSQL says with these that the query does not tell it a parameter's type.
_UNCLEAR_TYPE_ERRORS = (
    psycopg.errors.IndeterminateDatatype,
    psycopg.errors.AmbiguousParameter,
    psycopg.errors.AmbiguousFunction,
    psycopg.errors.DatatypeMismatch,
)
# Other types of parameters may mend these.
TYPE_ERRORS = (
    *_UNCLEAR_TYPE_ERRORS,
    psycopg.errors.UndefinedFunction,
    psycopg.errors.CannotCoerce,
    psycopg.errors.WrongObjectType,
)


@dataclass(frozen=True)
class Parameter:
    oid: int
    text: str | None


class Statement(NamedTuple):
    text: str  # It has $1 in place of :name.
    parameters: list[Parameter]


class ParameterDumper(Dumper):
    """Has the driver send a Parameter as it is."""

    def get_key(self, obj: Parameter, _format: PyFormat) -> Any:
        return (Parameter, obj.oid)

    def upgrade(self, obj: Parameter, _format: PyFormat) -> Dumper:
        typed = ParameterDumper(Parameter, self.connection)
        typed.oid = obj.oid
        return typed

    def dump(self, obj: Parameter) -> bytes | None:
        assert self.connection
        return None if obj.text is None else obj.text.encode(self.connection.info.encoding)


def number_parameters(query: str, values: dict[str, Any], *, each_use: bool = False) -> tuple[str, list[Any]]:
    """Returns the query with $1 in place of :name, and the values in the order of their numbers."""
    numbers: dict[object, int] = {}
    in_order = []
    uses = itertools.count()

    def placeholder(use: placeholders.Use) -> str:
        # PostgreSQL cannot infer a type from `:x IS NULL`, the usual way to write an optional filter.
        # In `labels ->> :key IS NULL`, however, the test is about the operator's result.
        is_operand = use.before.rstrip().endswith(_OPERATOR_SIGNS)
        is_null_test = not is_operand and bool(_NULL_TEST.match(use.after))
        value = values[use.name]
        if is_null_test:
            value = None if value is None else True
        elif isinstance(value, float) and _DECIMAL_CAST.match(use.after):
            value = repr(value)  # The cast would keep only 15 digits of a double.
        key = next(uses) if each_use else (use.name, is_null_test, type(value))
        if key not in numbers:
            in_order.append(value)
            numbers[key] = len(in_order)
        return f"${numbers[key]}::boolean" if is_null_test else f"${numbers[key]}"

    return placeholders.rewrite(query, placeholder), in_order


def bind(query: str, values: dict[str, Any]) -> Statement | None:
    """Gives each value its usual type. Returns None if only the database can tell how to write one of them."""
    text, in_order = number_parameters(query, values)
    types = [_usual_type(value) for value in in_order]
    if any(oid == OPEN_TYPE and isinstance(value, list) for value, oid in zip(in_order, types, strict=True)):
        return None
    return Statement(text, list(map(_parameter, in_order, types)))


def bind_by_asking(database: Session, query: str, values: dict[str, Any]) -> Statement:
    """Finds types with which the database accepts the query, or raises its complaint about the usual ones."""
    try:
        return _negotiate(database, *number_parameters(query, values))
    except TYPE_ERRORS as error:
        # One text may be both a word and a date. This comes second, since GROUP BY needs the same parameters.
        try:
            return _negotiate(database, *number_parameters(query, values, each_use=True))
        except (*TYPE_ERRORS, psycopg.errors.GroupingError):
            raise error from None


def _negotiate(database: Session, text: str, values: list[Any]) -> Statement:
    # Inside EXPLAIN or DECLARE, PostgreSQL overlooks two uses of a parameter that disagree on its type.
    _, statement = split_command(text)
    types = _accepted_types(database, statement, values)
    parameters = list(map(_parameter, values, types))
    structures = {
        index
        for index, value in enumerate(values)
        if isinstance(value, list | dict) and types[index] == OPEN_TYPE
    }
    for index, wanted in enumerate(parameter_types(database, statement, types) if structures else ()):
        if index in structures:
            layout = layout_of(database, wanted)
            if layout.oid in _JSON_TYPES:
                parameters[index] = Parameter(wanted, jsontext.dumps(values[index]))
            elif layout.item_oid and isinstance(values[index], list):
                parameters[index] = Parameter(wanted, _array_text(values[index], layout.delimiter))
            else:
                # As text, a list would match nothing in `name = :list`. With its own type, that is an error.
                parameters[index] = _parameter(values[index], _own_type(values[index]))
    return Statement(text, parameters)


def _accepted_types(database: Session, statement: str, values: list[Any]) -> list[int]:
    """Starts from the usual types, and at each complaint changes that of the likeliest parameter."""
    usual = [_usual_type(value) for value in values]
    changed: dict[int, int] = {}
    given_up: set[int] = set()
    guessed = []  # The complaint about these had no position, so they may be innocent.
    places = {start: index for start, index in parameter_places(statement).items() if index < len(values)}

    def complaint(changes: dict[int, int]) -> psycopg.Error | None:
        return parse(database, statement, [changes.get(index, oid) for index, oid in enumerate(usual)])

    first = error = complaint(changed)
    while first and error:
        if not isinstance(error, TYPE_ERRORS):
            raise error
        has_position = bool(error.diag.statement_position)
        for index in _by_suspicion(error, statement, places):
            if index in changed and has_position:
                del changed[index]
                given_up.add(index)
                break
            if index not in changed and index not in given_up and _may_cause(error, values[index]):
                changed[index] = _own_type(values[index]) if usual[index] == OPEN_TYPE else OPEN_TYPE
                break
        else:
            raise first
        if len(changed) + len(given_up) > _MAX_CHANGES:
            raise first
        if not has_position and isinstance(error, psycopg.errors.DatatypeMismatch):
            guessed.append(index)
        error = complaint(changed)
    # A needless type can change the answer: compared with text, a char(9) or a citext behaves as text.
    for index in guessed:
        without = {other: oid for other, oid in changed.items() if other != index}
        if not complaint(without):
            changed = without
    return [changed.get(index, oid) for index, oid in enumerate(usual)]


def _may_cause(error: psycopg.Error, value: Any) -> bool:
    if isinstance(value, list | dict):
        return True
    return isinstance(value, str | None) and isinstance(error, _UNCLEAR_TYPE_ERRORS)


def _by_suspicion(error: psycopg.Error, statement: str, places: dict[int, int]) -> list[int]:
    if isinstance(error, psycopg.errors.IndeterminateDatatype | psycopg.errors.AmbiguousParameter):
        named = [int(number) - 1 for number in _NUMBER.findall(error.diag.message_primary or "")]
        return [index for index in named if index in places.values()]
    if not error.diag.statement_position:  # This is so for a function that takes any type, such as to_jsonb.
        return [places[start] for start in sorted(places, key=lambda start: statement[start - 1] != "(")]
    position = int(error.diag.statement_position) - 1
    is_call = statement[position : position + 1].isalpha()  # A function's arguments follow its name.

    def distance(start: int) -> tuple[bool, bool, int]:
        is_apart = _SEPARATOR.search(statement, min(start, position), max(start, position)) is not None
        return is_call and start < position, is_apart, abs(start - position)

    return [places[start] for start in sorted(places, key=distance)]


def _usual_type(value: Any) -> int:
    """The type of text is left to the query, because it may stand for a date, a UUID or anything else."""
    own = _own_type(value)
    return OPEN_TYPE if own in (_TYPES["text"].oid, _TYPES["text"].array_oid) else own


def _own_type(value: Any) -> int:
    items = list(_flattened(value))
    kinds = {type(item) for item in items}
    if dict in kinds:
        return _TYPES["jsonb"].oid
    if kinds == {bool}:
        name = "bool"
    elif kinds == {int}:
        # A smallint would overflow in `:page * :size`.
        largest = max(map(abs, items))
        name = "int4" if largest < 2**31 else "int8" if largest < 2**63 else "numeric"
    else:
        name = "float8" if kinds in ({float}, {int, float}) else "text"
    return _TYPES[name].array_oid if isinstance(value, list) else _TYPES[name].oid


def _flattened(value: Any) -> Iterator[Any]:
    if isinstance(value, list):
        for item in value:
            yield from _flattened(item)
    elif value is not None:
        yield value


def _parameter(value: Any, oid: int) -> Parameter:
    if isinstance(value, list) and oid not in _JSON_TYPES:
        return Parameter(oid, _array_text(value, ","))
    return Parameter(oid, None if value is None else _text(value))


def _text(value: Any) -> str:
    if not isinstance(value, str):
        return jsontext.dumps(value)
    if "\0" in value:
        raise query_failure("PostgreSQL's text cannot hold a NUL character.", bad_value=True)
    return value


def _array_text(value: Any, delimiter: str) -> str:
    if isinstance(value, list):
        return "{" + delimiter.join(_array_text(item, delimiter) for item in value) + "}"
    return "NULL" if value is None else '"' + _text(value).replace("\\", "\\\\").replace('"', '\\"') + '"'
