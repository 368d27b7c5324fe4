"""Lets the library pass over the valid members of a large value, which is much faster than walking them."""

from collections import Counter
from functools import cached_property
from typing import Any
from urllib.parse import quote

import jsonschema_rs

from executor.schemas.budget import MAX_LIBRARY_CALL, STEP, Budget
from executor.schemas.costs import Costs
from executor.schemas.graph import Graph, Node
from executor.schemas.patterns import QUICK_PATTERNS
from executor.schemas.values import Size, check_json_value

_SCHEMA_URI = "toolcrib://schema/root"  # A relative `$id` needs a base with a path.
# Compiling a subschema can cost as much as compiling the whole, so only a few are compiled for one value.
_VISITS_BEFORE_COMPILING = 8
_MAX_NODES_COMPILED = 20_000
_MIN_PARTS = 200  # A smaller value is walked sooner than anything is compiled.
_MEASURING_COST = STEP // 10


class Shortcuts:
    def __init__(self, graph: Graph, costs: Costs, budget: Budget, size: Size) -> None:
        self._graph = graph
        self._costs = costs
        self._budget = budget
        self._visits: Counter[Node] = Counter()
        self._compiled: dict[Node, jsonschema_rs.Validator] = {}
        # With several resources, what a subschema means can depend on the way to it.
        is_worthwhile = size.parts >= _MIN_PARTS and not graph.has_several_resources
        self._max_compiled = 1 + _MAX_NODES_COMPILED // len(graph.nodes) if is_worthwhile else 0

    def is_surely_valid(self, node: Node, value: Any) -> bool:
        if not self._max_compiled:
            return False
        compiled = self._compiled.get(node) or self._compile_if_common(node)
        if compiled is None:
            return False
        size = check_json_value(value)
        self._budget.spend(size.parts * _MEASURING_COST)
        cost = self._costs.of(node, size)
        if cost > MAX_LIBRARY_CALL:
            return False
        self._budget.spend(int(cost))
        return compiled.is_valid(value)

    def _compile_if_common(self, node: Node) -> jsonschema_rs.Validator | None:
        self._visits[node] += 1
        is_common = self._visits[node] >= _VISITS_BEFORE_COMPILING
        if not is_common or len(self._compiled) >= self._max_compiled or not node.keywords:
            return None
        if not self._costs.suits_library(node) or self._costs.is_cheaper_to_walk(node):
            return None
        self._compiled[node] = jsonschema_rs.validator_for(
            {"$ref": f"{_SCHEMA_URI}#{self._pointers[id(node.schema)]}"},
            registry=self._registry,
            offline=True,
            validate_formats=True,
            pattern_options=QUICK_PATTERNS,
        )
        return self._compiled[node]

    @cached_property
    def _registry(self) -> jsonschema_rs.Registry:
        return jsonschema_rs.Registry([(_SCHEMA_URI, self._graph.root.schema)], retriever=_fetch_nothing)

    @cached_property
    def _pointers(self) -> dict[int, str]:
        """The JSON pointer of each object and array in the schema, by its `id`."""
        pending = [self._graph.root.schema]
        pointers = {id(self._graph.root.schema): ""}
        while pending:
            parent = pending.pop()
            for key, child in parent.items() if isinstance(parent, dict) else enumerate(parent):
                if isinstance(child, dict | list):
                    step = quote(str(key).replace("~", "~0").replace("/", "~1"), safe="")
                    pointers[id(child)] = f"{pointers[id(parent)]}/{step}"
                    pending.append(child)
        return pointers


def _fetch_nothing(uri: str) -> Any:
    raise LookupError(uri)
