"""A compiled schema, and the problems that it finds in a value."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import jsonschema_rs

from executor.schemas.outline import PATTERNS, Outline
from executor.schemas.values import Path

# Finding every problem takes about ten microseconds for each, so a larger value is told only its first.
_FULLY_EXPLAINED_VALUES = 20_000
_MISMATCH = ("type", "enum", "const")


class Problem(NamedTuple):
    path: Path
    keyword: str
    facts: dict[str, Any]
    value: Any


class Validator:
    def __init__(self, schema: Any) -> None:
        """Raises jsonschema_rs.ValidationError for a reference or pattern that cannot be used."""
        self.schema = schema
        self.compiled = jsonschema_rs.validator_for(
            schema, offline=True, validate_formats=True, pattern_options=PATTERNS
        )

    @cached_property
    def outline(self) -> Outline:
        return Outline.of(self.schema)

    def problems(self, value: Any, size: int = 0) -> list[Problem]:
        """`size` is what `screen` returned."""
        if self.compiled.is_valid(value):
            return []
        if size <= _FULLY_EXPLAINED_VALUES:
            return list(_flatten(self.compiled.iter_errors(value), value))
        try:
            self.compiled.validate(value)
        except jsonschema_rs.ValidationError as error:
            return list(_flatten([error], value))
        raise AssertionError("the validator contradicted itself")


def _flatten(errors: Iterable[jsonschema_rs.ValidationError], root: Any) -> Iterator[Problem]:
    for error in errors:
        keyword, facts = error.kind.name, dict(error.kind.as_dict())
        path = _exact_path(root, error.instance_path, error.instance)
        if keyword in ("anyOf", "oneOf"):
            branches: Any = facts["context"]
            yield from _from_branches(
                [list(_flatten(branch, root)) for branch in branches], path, error.instance
            )
        elif keyword == "required":
            yield Problem((*path, str(facts["property"])), keyword, {}, None)
        elif keyword in ("additionalProperties", "unevaluatedProperties"):
            unexpected: Any = facts["unexpected"]
            yield from (Problem((*path, name), "unknown", {}, None) for name in unexpected)
        elif keyword == "const":
            yield Problem(path, "enum", {"options": [facts["expected_value"]]}, error.instance)
        elif keyword == "propertyNames":
            cause: Any = facts["error"]
            yield Problem((*path, cause.instance), keyword, {"reason": cause.message}, None)
        else:
            yield Problem(path, keyword, facts, error.instance)


def _from_branches(branches: list[list[Problem]], path: Path, value: Any) -> list[Problem]:
    """Of several alternatives, the problems of the one that the sender plainly meant."""
    if not all(branches):
        return [Problem(path, "ambiguous", {}, value)]
    mismatches = [[p for p in branch if p.path == path and p.keyword in _MISMATCH] for branch in branches]
    candidates = [branch for branch, mismatch in zip(branches, mismatches, strict=True) if not mismatch]
    if not candidates:
        # Where a branch has both a type and a list of values, the list says more.
        narrowest = [min(mismatch, key=lambda problem: problem.keyword) for mismatch in mismatches]
        facts = {
            name: [item for problem in narrowest for item in problem.facts.get(name, ())]
            for name in ("types", "options")
        }
        return [Problem(path, "enum" if facts["options"] else "type", facts, value)]
    # A property such as {"kind": {"const": "circle"}} tells objects apart.
    chosen = [branch for branch in candidates if not any(_is_wrong_tag(problem, path) for problem in branch)]
    if len(candidates) == 1 or len(chosen) == 1:
        return (chosen or candidates)[0]
    return [Problem(path, "alternatives", {"branches": chosen or candidates}, value)]


def _is_wrong_tag(problem: Problem, path: Path) -> bool:
    return (
        problem.keyword == "enum"
        and len(problem.path) == len(path) + 1
        and len(problem.facts["options"]) == 1
    )


def _exact_path(root: Any, reported: list[str | int], instance: Any) -> Path:
    """The validator reports the key "007" as the number 7, and leaves an empty key out."""
    path: Path = ()
    here = root
    for step in reported:
        if isinstance(here, dict) and str(step) not in here:
            digits = [key for key in here if key.isascii() and key.isdigit() and key.lstrip("0") == str(step)]
            if digits:
                step = digits[0]
            elif "" in here:
                path, here = (*path, ""), here[""]
        step = str(step) if isinstance(here, dict) else step
        try:
            path, here = (*path, step), here[step]
        except (LookupError, TypeError):
            return (*path, step)
    return (*path, "") if isinstance(here, dict) and "" in here and here != instance else path
