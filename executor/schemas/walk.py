"""Applies a schema to a value step by step, within a budget, and stops once it has enough problems.

The library cannot do this. It gathers every error of every branch before it returns the first, and each error
holds a copy of its value and of what was allowed.
"""

import contextlib
from collections.abc import Callable
from typing import Any

from executor.schemas.assertions import failed_assertions, matches_at
from executor.schemas.budget import STEP, Budget
from executor.schemas.graph import Node
from executor.schemas.problems import Problem, from_branches
from executor.schemas.values import Path

_MEMBER_COST = STEP // 10  # Passing over one property, item or problem costs this.
_MAX_REMEMBERED = 20_000


class _Enough(Exception):
    pass


class Findings:
    """The problems found so far. They outlast a walk that is given up."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.problems: list[Problem] = []
        self.applied: set[tuple[Node, Path]] = set()

    def add(self, *problems: Problem) -> None:
        self.problems += problems[: self.limit - len(self.problems)]
        if len(self.problems) == self.limit:
            raise _Enough


class Walk:
    def __init__(self, budget: Budget, is_surely_valid: Callable[[Node, Any], bool]) -> None:
        """`is_surely_valid` is a faster test, with which a valid property or item is passed over."""
        self._budget = budget
        self._is_surely_valid = is_surely_valid
        # Branches often refer to the same node, and without this each level of a value would multiply the work.
        self._remembered: dict[tuple[Node, Path, int, int], list[Problem]] = {}
        self._in_progress: set[tuple[Node, Path, int, int]] = set()

    def run(self, root: Node, value: Any, found: Findings) -> None:
        """Raises TooCostly when the budget is spent."""
        with contextlib.suppress(_Enough):
            self._apply(root, value, (), found)

    def _try(self, node: Node, value: Any, path: Path, limit: int = 1) -> list[Problem]:
        """Return the first problems under a subschema that the value need not fit, such as a branch."""
        key = (node, path, id(value), limit)
        if key in self._in_progress:  # A reference has led back to the same value, and can add nothing.
            return []
        if (problems := self._remembered.get(key)) is None:
            found = Findings(limit)
            self._in_progress.add(key)
            with contextlib.suppress(_Enough):
                self._apply(node, value, path, found)
            self._in_progress.remove(key)
            if len(self._remembered) >= _MAX_REMEMBERED:
                self._remembered.clear()
            problems = self._remembered[key] = found.problems
        self._budget.spend(STEP + len(problems) * _MEMBER_COST)
        return problems

    def _apply(self, node: Node, value: Any, path: Path, found: Findings) -> None:
        self._budget.spend(STEP)
        if node.schema is False:
            found.add(Problem(path, "falseSchema", {}, value))
        if node.is_referenced:
            if (node, path) in found.applied:
                return
            found.applied.add((node, path))
        for problem in failed_assertions(node, value, path, self._budget):
            # Repair searches the options, and a union copies them.
            self._budget.spend(_MEMBER_COST + len(problem.facts.get("options", ())))
            found.add(problem)
        if isinstance(value, dict):
            self._apply_to_properties(node, value, path, found)
        elif isinstance(value, list):
            self._apply_to_items(node, value, path, found)
        for child in self._also_required(node, value, path):
            self._apply(child, value, path, found)
        for keyword in node.unions:
            self._apply_union(node, keyword, value, path, found)
        if "not" in node.single and not self._try(node.single["not"], value, path):
            found.add(Problem(path, "not", {"schema": node.keywords["not"]}, value))
        if node.single and isinstance(value, dict | list):
            self._apply_to_unevaluated(node, value, path, found)

    def _apply_to_member(self, node: Node, member: Any, path: Path, found: Findings) -> None:
        if node.schema is not True and not self._is_surely_valid(node, member):
            self._apply(node, member, path, found)

    def _apply_to_properties(self, node: Node, value: dict[str, Any], path: Path, found: Findings) -> None:
        additional = node.single.get("additionalProperties")
        name_schema = node.single.get("propertyNames")
        if not (node.properties or node.pattern_properties or additional or name_schema):
            return
        self._budget.spend(len(value) * _MEMBER_COST)
        unnamed = []
        for name, member in value.items():
            place = (*path, name)
            if name_schema and (reasons := self._try(name_schema, name, place)):
                found.add(Problem(place, "propertyNames", {"reason": reasons[0]}, None))
            children = self._schemas_of_property(node, name, place)
            for child in children:
                self._apply_to_member(child, member, place, found)
            if not children:
                unnamed.append(name)
        if additional:
            for name in unnamed:
                self._apply_to_leftover(additional, value[name], (*path, name), found)

    def _schemas_of_property(self, node: Node, name: str, place: Path) -> list[Node]:
        children = [node.properties[name]] if name in node.properties else []
        for pattern, child in node.pattern_properties.items():
            self._budget.spend(_MEMBER_COST)
            if matches_at(place, pattern, name, self._budget):
                children.append(child)
        return children

    def _apply_to_leftover(self, node: Node, member: Any, path: Path, found: Findings) -> None:
        if node.schema is False:
            found.add(Problem(path, "unknown", {}, None))
        else:
            self._apply_to_member(node, member, path, found)

    def _apply_to_items(self, node: Node, value: list[Any], path: Path, found: Findings) -> None:
        for index, (child, item) in enumerate(zip(node.prefix_items, value, strict=False)):
            self._apply_to_member(child, item, (*path, index), found)
        rest = range(len(node.prefix_items), len(value))
        if rest and node.keywords.get("additionalItems") is False:
            found.add(Problem(path, "additionalItems", {}, value))
        else:
            for child in node.under("items", "additionalItems"):
                for index in rest:
                    self._budget.spend(_MEMBER_COST)
                    self._apply_to_member(child, value[index], (*path, index), found)
        if "contains" in node.single:
            count = len(self._contained(node, value, path))
            least = node.keywords.get("minContains", 1)
            most = node.keywords.get("maxContains", count)
            if count < least:
                keyword = "minContains" if "minContains" in node.keywords else "contains"
                found.add(Problem(path, keyword, {"limit": int(least)}, value))
            if count > most:
                found.add(Problem(path, "maxContains", {"limit": int(most)}, value))

    def _contained(self, node: Node, value: list[Any], path: Path) -> list[int]:
        wanted = node.single["contains"]
        return [index for index, item in enumerate(value) if not self._try(wanted, item, (*path, index))]

    def _also_required(self, node: Node, value: Any, path: Path, only_evaluating: bool = False) -> list[Node]:
        """Return the other subschemas that this same value must fit."""
        children = list(node.all_of)
        if "if" in node.single:
            children += node.under("else" if self._try(node.single["if"], value, path) else "then")
        if node.dependent_schemas and isinstance(value, dict):
            self._budget.spend(len(node.dependent_schemas) * _MEMBER_COST)
            children += [
                dependent.node
                for dependent in node.dependent_schemas
                if dependent.trigger in value and (dependent.evaluates or not only_evaluating)
            ]
        return children

    def _apply_union(self, node: Node, keyword: str, value: Any, path: Path, found: Findings) -> None:
        branches = node.unions[keyword]
        self._budget.spend(len(branches) * _MEMBER_COST // 2)
        possible = [branch for branch in branches if not branch.rules_out(value)]
        if len(possible) == 1 and self._is_surely_valid(possible[0], value):
            return
        first_problems = {}
        for branch in possible:
            first_problems[branch] = self._try(branch, value, path)
            if keyword == "anyOf" and not first_problems[branch]:
                return
        fitting = sum(not first_problems[branch] for branch in possible)
        if fitting > 1:
            found.add(Problem(path, "ambiguous", {}, value))
        elif not fitting:
            # Where references loop, the second try can find less than the first.
            failures = [
                self._try(branch, value, path, found.limit) or first_problems.get(branch)
                for branch in branches
            ]
            problems = from_branches([failure for failure in failures if failure], path, value)
            self._budget.spend(len(problems[0].facts.get("options", ())))  # They may have been copied.
            found.add(*problems)

    def _apply_to_unevaluated(self, node: Node, value: Any, path: Path, found: Findings) -> None:
        child = node.single.get(_unevaluated_keyword(value))
        if child is None:
            return
        evaluated = self._evaluated(node, value, path, set())
        unevaluated = [step for step in _steps_into(value) if step not in evaluated]
        if isinstance(value, dict):
            for name in unevaluated:
                self._apply_to_leftover(child, value[name], (*path, name), found)
        elif any(self._try(child, value[index], (*path, index)) for index in unevaluated):
            found.add(Problem(path, "unevaluatedItems", {}, value))

    def _evaluated(self, node: Node, value: Any, path: Path, seen: set[Node]) -> set[Any]:
        """Return the names or indexes that a subschema accounts for, by itself or through those that it applies."""
        if node in seen:
            return set()
        self._budget.spend(STEP + len(value) * _MEMBER_COST)
        takes_the_rest = ["additionalProperties"] if isinstance(value, dict) else ["items", "additionalItems"]
        if seen:  # The first node is the one that asks.
            takes_the_rest.append(_unevaluated_keyword(value))
        seen.add(node)
        if node.under(*takes_the_rest):
            return set(_steps_into(value))
        evaluated: set[Any]
        if isinstance(value, dict):
            evaluated = {name for name in value if self._schemas_of_property(node, name, (*path, name))}
        else:
            evaluated = set(range(min(len(node.prefix_items), len(value))))
            if "contains" in node.single and node.draft >= 2020:
                evaluated.update(self._contained(node, value, path))
        optional = [*node.under("if"), *(branch for branches in node.unions.values() for branch in branches)]
        fitting = [child for child in optional if not self._try(child, value, path)]
        for child in self._also_required(node, value, path, only_evaluating=True) + fitting:
            evaluated |= self._evaluated(child, value, path, seen)
        return evaluated


def _unevaluated_keyword(value: Any) -> str:
    return "unevaluatedProperties" if isinstance(value, dict) else "unevaluatedItems"


def _steps_into(value: Any) -> list[Any]:
    return list(value if isinstance(value, dict) else range(len(value)))
