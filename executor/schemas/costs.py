"""Estimates what a subschema costs the library, which cannot be interrupted once it has been called."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from executor.schemas import patterns
from executor.schemas.budget import MAX_WEIGHT_ALLOWED_FOR
from executor.schemas.graph import Graph, Node
from executor.schemas.values import Size

_COMPOUND_OPTION_WEIGHT = 5  # The library compares these with a value one by one.
_FRACTIONAL_MULTIPLE_WEIGHT = 1000  # It divides exactly, with numbers of any length.
# `uniqueItems` compares two numbers at this cost whenever they round to the same float.
_LONG_INTEGER_COMPARISON = 150
_MAX_DEPTH = 100


class _Estimate(NamedTuple):
    weight: int
    is_recursive: bool


class Costs:
    """The weight of a node is the most that it is expected to cost for each part of a value."""

    def __init__(self, graph: Graph) -> None:
        self._estimates: dict[Node, _Estimate] = {}
        # The library remembers what it found for a reference, so it applies each node to a value only once.
        self._total = sum(map(own_weight, graph.nodes))
        self.weight = self._estimate(graph.root, 0).weight
        self._compares_items = any(node.keywords.get("uniqueItems") for node in graph.nodes)
        self._may_give_up = _with_ancestors(graph, filter(_backtracks, graph.nodes))
        self._unsafe = _with_ancestors(graph, filter(self._is_unsafe, self._may_give_up))
        self._root = graph.root
        self._is_proportional = self.suits_library(graph.root) and not self._compares_items

    def suits_library(self, node: Node) -> bool:
        return node not in self._unsafe

    def is_cheaper_to_walk(self, node: Node) -> bool:
        """The library is charged for the most that each pattern could backtrack, and a walk for what it tries."""
        return node in self._may_give_up and self._weight_of(node) > MAX_WEIGHT_ALLOWED_FOR

    def of_whole(self, size: Size) -> float:
        return size.parts * self.weight if self._is_proportional else self.of(self._root, size)

    def of(self, node: Node, size: Size) -> float:
        """Return the cost of one call of the library, or infinity if that must not be left to it."""
        if not self.suits_library(node):
            return math.inf
        weight = self._weight_of(node)
        if self._compares_items:
            weight += size.long_integers * _LONG_INTEGER_COMPARISON
        return size.parts * weight

    def _weight_of(self, node: Node) -> int:
        estimate = self._estimates.get(node)
        return estimate.weight if estimate and not estimate.is_recursive else self.weight

    def _is_unsafe(self, node: Node) -> bool:
        """Return whether the library could take quadratic time here, or accept an invalid value.

        It takes a match that it gave up for a mismatch, and under a keyword such as `not` a mismatch passes.
        """
        negated = [*node.under("not", "if", "contains"), *node.unions.get("oneOf", ())]
        return (
            any(map(patterns.may_be_quadratic, _patterns(node)))
            or any(map(patterns.may_backtrack, node.pattern_properties))
            or not self._may_give_up.isdisjoint(negated)
        )

    def _estimate(self, node: Node, depth: int) -> _Estimate:
        if node in self._estimates:
            return self._estimates[node]
        if depth > _MAX_DEPTH:
            return _Estimate(self._total, is_recursive=True)
        self._estimates[node] = _Estimate(1, is_recursive=True)  # A reference back to this node finds this.
        together = [self._estimate(child, depth + 1) for child in _applied_together(node)]
        exclusive = [self._estimate(child, depth + 1) for child in _applied_exclusively(node)]
        weight = own_weight(node) + sum(estimate.weight for estimate in together)
        weight += max((estimate.weight for estimate in exclusive), default=0)
        is_recursive = any(estimate.is_recursive for estimate in together + exclusive)
        self._estimates[node] = _Estimate(min(weight, self._total), is_recursive)
        return self._estimates[node]


def own_weight(node: Node) -> int:
    """Return the weight of a node without its subschemas."""
    weight = 2 + enum_weight(node) + multiple_weight(node)
    for pattern in _patterns(node):
        weight += patterns.BACKTRACKING_WEIGHT if patterns.may_backtrack(pattern) else patterns.LINEAR_WEIGHT
    return weight


def enum_weight(node: Node) -> int:
    return _COMPOUND_OPTION_WEIGHT * node.compound_options


def multiple_weight(node: Node) -> int:
    return _FRACTIONAL_MULTIPLE_WEIGHT if isinstance(node.keywords.get("multipleOf"), float) else 0


def _patterns(node: Node) -> list[str]:
    own = [node.keywords["pattern"]] if "pattern" in node.keywords else []
    return [*own, *node.pattern_properties]


def _applied_together(node: Node) -> list[Node]:
    """Return the subschemas that can all apply to the same part of a value."""
    return [
        *node.all_of,
        *(branch for branches in node.unions.values() for branch in branches),
        *(dependent.node for dependent in node.dependent_schemas),
        *node.pattern_properties.values(),
        *node.under("not", "if", "then", "else", "contains", "propertyNames"),
        *node.under("unevaluatedItems", "unevaluatedProperties"),
    ]


def _applied_exclusively(node: Node) -> list[Node]:
    """Return the subschemas of which at most one applies to each part of a value."""
    return [
        *node.properties.values(),
        *node.prefix_items,
        *node.under("items", "additionalItems", "additionalProperties"),
    ]


def _backtracks(node: Node) -> bool:
    return any(map(patterns.may_backtrack, _patterns(node)))


def _with_ancestors(graph: Graph, nodes: Iterable[Node]) -> set[Node]:
    found = set(nodes)
    if not found:
        return found
    parents: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        for child in _applied_together(node) + _applied_exclusively(node):
            parents.setdefault(child, []).append(node)
    pending = list(found)
    while pending:
        new = set(parents.get(pending.pop(), ())) - found
        found |= new
        pending += new
    return found
