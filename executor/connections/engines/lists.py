"""Lets a list stand for its items in `IN (:name)`. Each item is sent as a parameter of its own."""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from executor.connections import placeholders
from executor.connections.engines.rows import query_failure

MAX_LIST_VALUES = 30_000  # SQLite takes 32,766 parameters, and PostgreSQL 65,535.


@dataclass(frozen=True)
class ListSyntax:
    """What a database takes in place of `IN (…)` and `NOT IN (…)` if the list is empty.

    {nulls} stands for as many NULLs as there are values before the IN.
    """

    in_nothing: str
    not_in_nothing: str


class _Edit(NamedTuple):
    start: int
    end: int
    text: str


def expand_lists(
    query: str,
    values: dict[str, Any],
    syntax: ListSyntax,
    dialect: placeholders.Dialect = placeholders.STANDARD,
) -> tuple[str, dict[str, Any]]:
    """Returns the query with a new parameter for each item, and the values with those of the new parameters."""
    if not any(isinstance(value, list) for value in values.values()):
        return query, values
    expansion = _Expansion(values, syntax)
    parts = []
    position = 0
    for edit in sorted(
        edit for found in placeholders.in_lists(query, dialect) for edit in expansion.edits(found)
    ):
        parts += [query[position : edit.start], edit.text]
        position = edit.end
    return "".join(parts) + query[position:], values | expansion.new_values


class _Expansion:
    def __init__(self, values: dict[str, Any], syntax: ListSyntax) -> None:
        self.lists: dict[str | None, list[Any]] = {
            name: value for name, value in values.items() if isinstance(value, list)
        }
        self.syntax = syntax
        self.prefix = f"item_{secrets.token_hex(8)}_"  # This cannot clash with the name of an argument.
        self.new_values: dict[str, Any] = {}
        self.texts: dict[str, str] = {}  # PostgreSQL needs the same parameters in a SELECT and its GROUP BY.
        self.count = 0

    def edits(self, found: placeholders.InList) -> Iterator[_Edit]:
        if all(self.lists.get(item.name) == [] for item in found.items):
            text = self.syntax.not_in_nothing if found.is_negated else self.syntax.in_nothing
            text = text.replace("{nulls}", ", ".join(["NULL"] * found.width))
            yield _Edit(found.start, found.items[-1].end + 1, f" {text}")
            return
        follows_an_item = False
        for item in found.items:
            if self.lists.get(item.name) == []:
                # One of its commas goes with it.
                start = item.start - 1 if follows_an_item else item.start
                yield _Edit(start, item.end if follows_an_item else item.end + 1, "")
                continue
            follows_an_item = True
            if item.name and item.name in self.lists:
                yield _Edit(item.start, item.end, self._text_of(item.name))
            elif self.lists.get(item.wrapped_name):
                # The list would become one text, which matches nothing.
                name = item.wrapped_name
                message = f"{name} is a list, so write IN (:{name}), with no cast or function around it."
                raise query_failure(message, bad_value=False)

    def _text_of(self, name: str) -> str:
        items = self.lists[name]
        widths = {len(item) if isinstance(item, list) else None for item in items}
        if len(widths) > 1 or widths == {0}:
            message = f"the items of {name} must be all single values, or all lists of one length."
            raise query_failure(message, bad_value=True)
        self.count += len(items) * (widths.pop() or 1)
        if self.count > MAX_LIST_VALUES:
            message = (
                f"{name} is too long. The lists of one query may hold at most {MAX_LIST_VALUES:,} values."
            )
            raise query_failure(message, bad_value=True)
        if name not in self.texts:
            self.texts[name] = ", ".join(
                f"({', '.join(map(self._parameter, item))})"
                if isinstance(item, list)
                else self._parameter(item)
                for item in items
            )
        return self.texts[name]

    def _parameter(self, value: Any) -> str:
        name = f"{self.prefix}{len(self.new_values)}"
        self.new_values[name] = value
        return f":{name}"
