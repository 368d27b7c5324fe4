"""Validates a value against a compiled schema, and turns the library's errors into `Problem`s."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import jsonschema_rs

from executor.schemas.outline import PATTERNS, Outline
from executor.schemas.values import Path

# Finding every problem takes about ten microseconds for each, so for a larger value only the first is reported.
_MAX_SIZE_FOR_ALL_PROBLEMS = 20_000
_MISMATCH_KEYWORDS = ("type", "enum", "const")


class Problem(NamedTuple):
    """One way in which a value breaks its schema. `messages.explain` puts it into words."""

    path: Path
    keyword: str  # The schema's keyword, or one of ours: "unknown", "ambiguous" or "alternatives".
    facts: dict[str, Any]  # What the rule asks for, such as its "limit", "types" or "options".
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
        """Return what is wrong with a value. `size` is the count that `check_json_value` returned for it."""
        if self.compiled.is_valid(value):
            return []
        if size <= _MAX_SIZE_FOR_ALL_PROBLEMS:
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
    """Explain a failed anyOf or oneOf by the problems of the branch that the sender meant, if that is clear."""
    if not all(branches):  # A branch without problems means that a oneOf matched more than once.
        return [Problem(path, "ambiguous", {}, value)]
    mismatches = [
        [problem for problem in branch if problem.path == path and problem.keyword in _MISMATCH_KEYWORDS]
        for branch in branches
    ]
    candidates = [branch for branch, mismatch in zip(branches, mismatches, strict=True) if not mismatch]
    if not candidates:
        # Where a branch fails on both, "enum" says more than "type", and it also sorts first.
        narrowest = [min(mismatch, key=lambda problem: problem.keyword) for mismatch in mismatches]
        facts = {
            name: [item for problem in narrowest for item in problem.facts.get(name, ())]
            for name in ("types", "options")
        }
        return [Problem(path, "enum" if facts["options"] else "type", facts, value)]
    # A property such as {"kind": {"const": "circle"}} tells objects apart.
    tag_matches = [
        branch
        for branch in candidates
        if not any(_is_wrong_discriminator(problem, path) for problem in branch)
    ]
    if len(candidates) == 1 or len(tag_matches) == 1:
        return (tag_matches or candidates)[0]
    return [Problem(path, "alternatives", {"branches": tag_matches or candidates}, value)]


def _is_wrong_discriminator(problem: Problem, path: Path) -> bool:
    return (
        problem.keyword == "enum"
        and len(problem.path) == len(path) + 1
        and len(problem.facts["options"]) == 1
    )


def _exact_path(root: Any, reported: list[str | int], instance: Any) -> Path:
    """Correct the library's path, which gives the key "007" as the number 7 and leaves an empty key out."""
    path: Path = ()
    node = root
    for step in reported:
        if isinstance(node, dict) and str(step) not in node:
            numeric_keys = [
                key for key in node if key.isascii() and key.isdigit() and key.lstrip("0") == str(step)
            ]
            if numeric_keys:
                step = numeric_keys[0]
            elif "" in node:
                path += ("",)
                node = node[""]
        if isinstance(node, dict):
            step = str(step)
        path += (step,)
        try:
            node = node[step]
        except (LookupError, TypeError):
            return path
    ends_at_empty_key = isinstance(node, dict) and "" in node and node != instance
    return (*path, "") if ends_at_empty_key else path
