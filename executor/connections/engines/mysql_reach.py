"""Finds the tables that a statement on MySQL or MariaDB can change, through views, triggers and functions too.

The server offers no way to ask this, so the definitions are read. A rollback cannot undo a change to a table
whose engine has no transactions, such as MyISAM.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from executor.connections import placeholders
from executor.connections.engines.mysql_sessions import Session, literal
from executor.connections.engines.writes import Unsupported

_TOKEN = re.compile(r"'+|[\w$]+|[(),.;]")
_MODIFIERS = {"LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK", "IGNORE", "INTO", "HISTORY"}
_BEFORE_A_TABLE = {"FROM", "JOIN", "STRAIGHT_JOIN", "USING", "UPDATE", ",", "("}
_AFTER_THE_TABLES = {"SET", "WHERE", "GROUP", "HAVING", "ORDER", "LIMIT", "RETURNING", "UNION", ";"}
_MAX_OBJECTS = 200


class _Token(NamedTuple):
    keyword: str  # This is in upper case, and empty for a quoted name.
    name: str  # This is empty for punctuation.


class _Name(NamedTuple):
    schema: str
    name: str


class _Target(NamedTuple):
    table: _Name
    events: frozenset[str]  # The triggers for these would fire.


class Reach:
    """Raises Unsupported if the statement can change a table that has no transactions."""

    def __init__(self, session: Session, statement: str) -> None:
        self.session = session
        self.hidden: list[str] = []  # The statement leads to these, which the database's user may not read.
        self.sets_a_sequence = False  # It leads to a call of SETVAL, which a rollback does not undo.
        self._seen: set[_Target | _Name] = set()
        self._follow_code(statement, session.target.database or "", via="")

    def _is_new(self, item: _Target | _Name) -> bool:
        if item in self._seen:
            return False
        if len(self._seen) >= _MAX_OBJECTS:
            raise Unsupported(f"It leads to more than {_MAX_OBJECTS} tables and routines, too many to check.")
        self._seen.add(item)
        return True

    def _follow_code(self, text: str, schema: str, via: str) -> None:
        tokens = _tokens(text, self.session.dialect)
        for target in _targets(tokens, schema):
            self._follow_table(target, via)
        if not (called := set(_called(tokens, schema))):
            return
        self.sets_a_sequence |= any(name.name.lower() == "setval" for name in called)
        schemas = ", ".join({literal(name.schema) for name in called})
        names = ", ".join({literal(name.name) for name in called})
        for routine_schema, name, body in self.session.ask(
            "SELECT routine_schema, routine_name, routine_definition FROM information_schema.routines "
            f"WHERE routine_schema IN ({schemas}) AND routine_name IN ({names})"
        ):
            if self._is_new(_Name(routine_schema, f"{name} {body}")):
                self._follow_body(body, routine_schema, f"the routine {name}")

    def _follow_body(self, body: str, schema: str, via: str) -> None:
        if body:
            self._follow_code(body, schema, via)
        else:
            self.hidden.append(via)

    def _follow_table(self, target: _Target, via: str) -> None:
        if not self._is_new(target):
            return
        schema, name = map(literal, target.table)
        found = self.session.ask(
            "SELECT t.table_type, t.engine, e.transactions FROM information_schema.tables t "
            "LEFT JOIN information_schema.engines e ON e.engine = t.engine "
            f"WHERE t.table_schema = {schema} AND t.table_name = {name}"
        )
        # For the statement's own tables, the server has already said if one is missing.
        if not found and via:
            self.hidden.append(f"the table {target.table.name}")
        for table_type, engine, has_transactions in found:
            if table_type == "VIEW":
                self._follow_view(target)
            elif table_type == "SEQUENCE":
                raise Unsupported(
                    f"It can change the sequence {target.table.name}, which a rollback cannot undo."
                )
            elif has_transactions != "YES":
                through = f", through {via}" if via else ""
                raise Unsupported(
                    f"It can change {target.table.name}{through}. That is a {engine} table, "
                    "where a rollback undoes nothing. Convert it to InnoDB."
                )
            else:
                self._follow_triggers(target)

    def _follow_view(self, view: _Target) -> None:
        schema, name = map(literal, view.table)
        via = f"the view {view.table.name}"
        for [definition] in self.session.ask(
            f"SELECT view_definition FROM information_schema.views "
            f"WHERE table_schema = {schema} AND table_name = {name}"
        ):
            if not definition:
                self.hidden.append(via)
            tokens = _tokens(definition, placeholders.mysql_dialect())  # The server has rewritten it.
            for table in _tables_from(tokens, _top_level(tokens, 0, "FROM"), view.table.schema):
                self._follow_table(_Target(table, view.events), via)

    def _follow_triggers(self, target: _Target) -> None:
        schema, name = map(literal, target.table)
        for trigger, event, body in self.session.ask(
            "SELECT trigger_name, event_manipulation, action_statement FROM information_schema.triggers "
            f"WHERE event_object_schema = {schema} AND event_object_table = {name}"
        ):
            if target.events.intersection(event.split(",")):
                self._follow_body(body, target.table.schema, f"the trigger {trigger}")


def _tokens(text: str, dialect: placeholders.Dialect) -> list[_Token]:
    tokens = []
    for found in _TOKEN.finditer(placeholders.code_of(text, dialect)):
        written = text[found.start() : found.end()]
        if found[0].startswith("'"):
            mark = written[0]
            tokens.append(_Token("", "" if mark == "'" else written[1:-1].replace(mark * 2, mark)))
        elif tokens and tokens[-1].keyword == ".":  # After a dot, even a keyword is a name.
            tokens.append(_Token("", written))
        else:
            tokens.append(_Token(written.upper(), "" if written in "(),.;" else written))
    return [*tokens, *[_Token(";", "")] * 3]  # With these, looking ahead needs no check of the length.


def _name_at(tokens: list[_Token], index: int, schema: str) -> _Name:
    if tokens[index + 1].keyword == ".":
        return _Name(tokens[index].name, tokens[index + 2].name)
    return _Name(schema, tokens[index].name)


def _called(tokens: list[_Token], schema: str) -> Iterator[_Name]:
    for index, token in enumerate(tokens):
        if token.name and tokens[index - 1].keyword != ".":
            after = index + (3 if tokens[index + 1].keyword == "." else 1)
            if tokens[after].keyword == "(" or tokens[index - 1].keyword == "CALL":
                yield _name_at(tokens, index, schema)


def _targets(tokens: list[_Token], schema: str) -> Iterator[_Target]:
    """Yields the tables of each write in the code. All those that an UPDATE or a DELETE joins are included."""
    for index, (verb, _) in enumerate(tokens):
        if verb in ("INSERT", "REPLACE") and tokens[index + 1].keyword != "(":  # Both are functions too.
            start = next(at for at in range(index + 1, len(tokens)) if tokens[at].keyword not in _MODIFIERS)
            events = {"INSERT", "DELETE"} if verb == "REPLACE" else {"INSERT"}
            if tokens[_top_level(tokens, index, "UPDATE")].keyword == "UPDATE":
                events.add("UPDATE")
            yield _Target(_name_at(tokens, start, schema), frozenset(events))
        elif verb == "DELETE" or (verb == "UPDATE" and tokens[index - 1].keyword not in ("KEY", "FOR")):
            start = index
            if verb == "DELETE":
                using = _top_level(tokens, index, "USING")
                has_own_list = tokens[using].keyword == "USING" and tokens[using + 1].keyword != "("
                start = using if has_own_list else _top_level(tokens, index, "FROM")
            for table in _tables_from(tokens, start, schema):
                yield _Target(table, frozenset({verb}))


def _top_level(tokens: list[_Token], start: int, keyword: str) -> int:
    """Returns the index of the next such keyword outside parentheses, or else that of the statement's end."""
    depth = 0
    index = start
    while tokens[index].keyword != ";" and (depth or tokens[index].keyword != keyword):
        depth += (tokens[index].keyword == "(") - (tokens[index].keyword == ")")
        index += 1
    return index


def _tables_from(tokens: list[_Token], start: int, schema: str) -> Iterator[_Name]:
    """Yields the names in a list of joined tables, which follows the keyword at `start`."""
    # For each open parenthesis, this says whether it holds tables, and not a subquery, a condition or columns.
    holds_tables = [True]
    expects_table = tokens[start].keyword != ";"
    for index in range(start + 1, len(tokens)):
        keyword, name = tokens[index]
        if keyword == ";" or (len(holds_tables) == 1 and keyword in _AFTER_THE_TABLES):
            return
        if keyword == "(":
            is_subquery = tokens[index + 1].keyword in ("SELECT", "WITH", "VALUES")
            holds_tables.append(expects_table and not is_subquery)
        elif keyword == ")" and len(holds_tables) > 1:
            holds_tables.pop()
        elif expects_table and keyword in _MODIFIERS - {"HISTORY"}:
            continue
        elif expects_table and name:
            yield _name_at(tokens, index, schema)
        expects_table = holds_tables[-1] and keyword in _BEFORE_A_TABLE - {"USING"}
