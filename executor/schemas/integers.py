"""Turns a whole number that was written like 42.0 or 1e3 into an integer, wherever its schema asks for one.

JSON Schema counts such a number as an integer. A URL, a database and Python code do not.
"""

import copy
from collections.abc import Iterator
from decimal import Decimal
from typing import Any

from executor.schemas.budget import STEP
from executor.schemas.costs import enum_weight
from executor.schemas.graph import Node
from executor.schemas.values import Path
from executor.schemas.walk import Walk
from registry import jsontext

_VISIT_COST = STEP // 4


def is_whole_float(value: Any) -> bool:
    return type(value) is float and value.is_integer()


def as_integer(number: float) -> int:
    """Return the integer that was written. For 1e23, `int` would give 99999999999999991611392."""
    return int(Decimal(repr(number)))


class IntegerWalk(Walk):
    """Follows a valid value through just those subschemas that it fits. Raises TooCostly, as any walk does."""

    def converted(self, nodes: list[Node], value: Any, path: Path = ()) -> Any:
        """Return the value with its integers as `int`. A container is copied only if something in it changes."""
        if type(value) is float:
            is_integer = any(self._requires_integer(node, value, path, set()) for node in nodes)
            return as_integer(value) if is_integer else value
        members = [
            (step, member)
            for step, member in (value.items() if type(value) is dict else enumerate(value))
            if type(member) in (dict, list) or is_whole_float(member)
        ]
        if not members:
            return value
        applying = self._applying(nodes, value, path)
        if listed := self._equal_options(applying, value):
            return copy.deepcopy(listed[0])
        leftovers = self._unevaluated(applying, value, path)
        result = value
        for step, member in members:
            place = (*path, step)
            self._budget.spend(len(applying) * _VISIT_COST)
            children = [child for node in applying for child in self._of_member(node, member, place)]
            children += [child for child, evaluated in leftovers if step not in evaluated]
            if children and (new := self.converted(children, member, place)) is not member:
                result = value.copy() if result is value else result
                result[step] = new
        return result

    def _requires_integer(self, node: Node, number: float, path: Path, outer: set[Node]) -> bool:
        """A subschema that offers both an integer and any number leaves the choice to the sender."""
        self._budget.spend(_VISIT_COST)
        if node in outer:
            return False
        if node.takes_only_integers or (node.integer_options and as_integer(number) in node.integer_options):
            return True
        outer = outer | {node}
        choices = [[child] for child in self._also_required(node, number, path)]
        choices += [self._fitting(branches, number, path) for branches in node.unions.values()]
        return any(
            all(self._requires_integer(child, number, path, outer) for child in choice)
            for choice in choices
            if choice
        )

    def _applying(self, nodes: list[Node], value: Any, path: Path) -> list[Node]:
        """Return these subschemas, and all that they apply to the same value."""
        found: dict[Node, None] = {}
        pending = list(nodes)
        while pending:
            node = pending.pop()
            self._budget.spend(_VISIT_COST)
            if node not in found:
                found[node] = None
                pending += self._also_required(node, value, path)
                for branches in node.unions.values():
                    pending += self._fitting(branches, value, path)
        return list(found)

    def _equal_options(self, nodes: list[Node], value: Any) -> list[Any]:
        """Return the array or object as a `const` or an `enum` spells it, if one does."""
        for node in nodes:
            if "const" in node.keywords:
                return [node.keywords["const"]]
            if node.compound_options:
                self._budget.spend(enum_weight(node) + len(node.keywords["enum"]) * _VISIT_COST)
                return [option for option in node.keywords["enum"] if jsontext.same(option, value)]
        return []

    def _fitting(self, branches: list[Node], value: Any, path: Path) -> list[Node]:
        self._budget.spend(len(branches) * _VISIT_COST // 4)
        possible = [
            branch
            for branch in branches
            if not branch.rules_out(value) and ("type" not in branch.keywords or branch.passes("type", value))
        ]
        if len(possible) == 1:  # The value is valid, so it fits the only branch that is left.
            return possible
        return [
            branch
            for branch in possible
            if self._is_surely_valid(branch, value) or not self._try(branch, value, path)
        ]

    def _of_member(self, node: Node, member: Any, place: Path) -> Iterator[Node]:
        step = place[-1]
        if isinstance(step, str):
            yield from self._schemas_of_property(node, step, place) or node.under("additionalProperties")
            return
        yield from node.prefix_items[step : step + 1] or node.under("items", "additionalItems")
        yield from (wanted for wanted in node.under("contains") if not self._try(wanted, member, place))

    def _unevaluated(self, nodes: list[Node], value: Any, path: Path) -> list[tuple[Node, set[Any]]]:
        """Return each schema for unevaluated members, with the names or indexes that it does not apply to."""
        keyword = "unevaluatedProperties" if type(value) is dict else "unevaluatedItems"
        return [
            (child, self._evaluated(node, value, path, set()))
            for node in nodes
            for child in node.under(keyword)
            if child.keywords
        ]
