"""Validates a value against a schema, with a bound on the work and on the number of problems.

The library answers for a valid value, if that is sure to be quick. Any other value is walked in Python.
"""

from functools import cached_property
from typing import Any

import jsonschema_rs

from executor.schemas.assertions import PatternTooCostly
from executor.schemas.budget import MAX_LIBRARY_CALL, Budget, TooCostly
from executor.schemas.costs import Costs
from executor.schemas.graph import Graph
from executor.schemas.integers import IntegerWalk
from executor.schemas.outline import PATTERNS, Outline
from executor.schemas.patterns import QUICK_PATTERNS
from executor.schemas.problems import MAX_REPORTED, Problem
from executor.schemas.shortcuts import Shortcuts
from executor.schemas.values import Size
from executor.schemas.walk import Findings, Walk


class Validator:
    def __init__(self, schema: Any) -> None:
        """Raises jsonschema_rs.ValidationError for a reference or pattern that cannot be used."""
        self.schema = schema
        self._compiled = _compile(schema, QUICK_PATTERNS)

    @cached_property
    def outline(self) -> Outline:
        return Outline.of(self.schema)

    @cached_property
    def _graph(self) -> Graph:
        return Graph(self.schema)

    @cached_property
    def _costs(self) -> Costs:
        return Costs(self._graph)

    def budget_for(self, size: Size) -> Budget:
        return Budget(size, self._costs.weight)

    def problems(
        self, value: Any, size: Size, *, limit: int = MAX_REPORTED, budget: Budget | None = None
    ) -> list[Problem]:
        """Return what is wrong with a value. `size` is what `check_json_value` returned for it.

        The list is empty only for a valid value. If it is not complete, its last problem says so.
        """
        cost = self._costs.of_whole(size)
        if cost <= MAX_LIBRARY_CALL and self._compiled.is_valid(value):
            return []
        budget = budget or self.budget_for(size)
        found = Findings(limit + 1)
        shortcuts = Shortcuts(self._graph, self._costs, budget, size)
        try:
            Walk(budget, shortcuts.is_surely_valid).run(self._graph.root, value, found)
        except PatternTooCostly as error:
            return [*found.problems, error.problem]
        except (TooCostly, RecursionError):
            return [*found.problems, Problem((), "more" if found.problems else "tooCostly", {}, None)]
        problems = found.problems
        if len(problems) > limit:
            problems[limit] = Problem((), "more", {}, None)
        if self._graph.is_exact:
            return problems
        # The walk has shown that the value is affordable, but only the library follows such references exactly.
        if self._thorough.is_valid(value):
            return []
        return problems or [Problem((), "$dynamicRef", {}, value)]

    def with_integers(self, value: dict[str, Any], size: Size) -> dict[str, Any]:
        """Return a valid object with 42 in place of 42.0, wherever an integer is asked for. Raises TooCostly."""
        if not (size.has_whole_floats and self._graph.may_ask_for_integers):
            return value
        budget = self.budget_for(size)
        walk = IntegerWalk(budget, Shortcuts(self._graph, self._costs, budget, size).is_surely_valid)
        try:
            return dict(walk.converted([self._graph.root], value))
        except RecursionError:
            raise TooCostly from None

    @cached_property
    def _thorough(self) -> jsonschema_rs.Validator:
        return _compile(self.schema, PATTERNS)


def _compile(schema: Any, pattern_options: jsonschema_rs.FancyRegexOptions) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(
        schema, offline=True, validate_formats=True, pattern_options=pattern_options
    )
