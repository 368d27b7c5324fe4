"""What is wrong with a value, and the choice of which branch of a union to report."""

from typing import Any, NamedTuple

from executor.schemas.values import Path

MAX_REPORTED = 100


class Problem(NamedTuple):
    """One way in which a value breaks its schema. `messages.explain` puts it into words."""

    path: Path
    # The schema's keyword, or one of ours: "unknown", "ambiguous", "alternatives", "tooCostly" or "more".
    keyword: str
    facts: dict[str, Any]  # What the rule asks for, such as its "limit", "types" or "options".
    value: Any


def from_branches(branches: list[list[Problem]], path: Path, value: Any) -> list[Problem]:
    """Explain a failed anyOf or oneOf by the problems of the branch that the sender meant, if that is clear."""
    mismatches = [
        [problem for problem in branch if problem.keyword in ("type", "enum") and problem.path == path]
        for branch in branches
    ]
    candidates = [branch for branch, mismatch in zip(branches, mismatches, strict=True) if not mismatch]
    if not candidates:
        # Where a branch fails on both, "enum" says more than "type", and it also sorts first.
        narrowest = [min(mismatch, key=lambda problem: problem.keyword) for mismatch in mismatches]
        facts: dict[str, list[Any]] = {"types": [], "options": []}
        for problem in narrowest:
            for name, items in facts.items():
                items += problem.facts.get(name, ())
        return [Problem(path, "enum" if facts["options"] else "type", facts, value)]
    # A property such as {"kind": {"const": "circle"}} tells objects apart.
    candidates = [
        branch
        for branch in candidates
        if not any(_is_wrong_discriminator(problem, path) for problem in branch)
    ] or candidates
    # So do the names of the properties, if they are right for just one branch.
    rightly_named = [
        branch for branch in candidates if not any(_is_wrong_name(problem, path) for problem in branch)
    ]
    if len(candidates) == 1 or len(rightly_named) == 1:
        return (rightly_named or candidates)[0]
    return [Problem(path, "alternatives", {"branches": candidates}, value)]


def _is_wrong_discriminator(problem: Problem, path: Path) -> bool:
    return (
        problem.keyword == "enum"
        and len(problem.path) == len(path) + 1
        and len(problem.facts["options"]) == 1
    )


def _is_wrong_name(problem: Problem, path: Path) -> bool:
    return problem.keyword in ("required", "unknown") and len(problem.path) == len(path) + 1
