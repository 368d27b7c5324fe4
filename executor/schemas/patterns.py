"""Matches the regular expressions of a schema within a budget.

Most patterns are matched in linear time. One with lookaround or backreferences needs backtracking, and each of
its steps can read the whole text again.
"""

import re
from functools import lru_cache
from typing import NamedTuple

import jsonschema_rs

from executor.schemas.budget import MAX_LIBRARY_CALL, Budget, TooCostly
from executor.schemas.values import CHARACTERS_PER_PART

# The library stops backtracking here when it validates a whole value. `matches` goes further if need be.
_QUICK_BACKTRACK_LIMIT = 256
QUICK_PATTERNS = jsonschema_rs.FancyRegexOptions(backtrack_limit=_QUICK_BACKTRACK_LIMIT)
# The library does not say how many steps a match took, so the limit is raised until it suffices.
_BACKTRACK_LIMITS = (8, 64, 256, 1024, 4096, 16_384, 100_000)
_CHARACTERS_PER_UNIT = 2
_TOKEN = re.compile(r"\\.|\[(?:\\.|[^\]\\])*\]|\(\?<?[=!>]|\)[*+{]?|.", re.DOTALL)
_BACKREFERENCE = re.compile(r"\\[1-9k]")

LINEAR_WEIGHT = CHARACTERS_PER_PART // _CHARACTERS_PER_UNIT
BACKTRACKING_WEIGHT = _QUICK_BACKTRACK_LIMIT * LINEAR_WEIGHT


def matches(pattern: str, text: str, budget: Budget) -> bool:
    """Return whether the pattern is found in the text. Raises TooCostly instead of guessing."""
    cost_of_reading = (len(text) + CHARACTERS_PER_PART) // _CHARACTERS_PER_UNIT
    if linear := _linear(pattern):
        budget.spend(cost_of_reading)
        return linear.is_valid(text)
    shape = _shape(pattern)
    forward_steps = len(text) if shape.repeats_lookaround else 0
    cost_of_step = cost_of_reading if shape.reads_far else len(pattern)
    for limit in _BACKTRACK_LIMITS:
        cost = (limit + forward_steps) * cost_of_step
        if cost > MAX_LIBRARY_CALL:
            break
        budget.spend(cost)
        error = next(_backtracking(pattern, limit).iter_errors(text), None)
        if error is None:
            return True
        if "pattern" in error.kind.as_dict():  # The error for an exceeded limit has no such field.
            return False
    raise TooCostly


def is_linear(pattern: str) -> bool:
    return _linear(pattern) is not None


def may_backtrack(pattern: str) -> bool:
    """Return whether the library's backtracking engine may backtrack, as it also does at word boundaries."""
    return not is_linear(pattern) or "\\b" in pattern.lower()


def may_be_quadratic(pattern: str) -> bool:
    """Return whether the pattern can read the whole text at each character without ever backtracking."""
    shape = _shape(pattern)
    return shape.repeats_lookaround and shape.reads_far


class _Shape(NamedTuple):
    repeats_lookaround: bool  # A repeated group holds a lookaround or a backreference.
    reads_far: bool  # One step can read the whole text. In `^(?:(?!--).)*$`, none can.


@lru_cache(maxsize=256)
def _shape(pattern: str) -> _Shape:
    repeats_lookaround = reads_far = False
    openings: list[str] = []
    holds_lookaround = [False]  # For the whole and for each open group, whether it holds one so far.
    for token in _TOKEN.findall(pattern):
        if token.startswith("("):
            openings.append(token)
            holds_lookaround.append(token != "(")
        elif _BACKREFERENCE.fullmatch(token):
            holds_lookaround[-1] = reads_far = True
        elif token.startswith(")") and openings:
            openings.pop()
            held = holds_lookaround.pop()
            holds_lookaround[-1] |= held
            if token != ")":
                repeats_lookaround |= held
                # The engine counts each turn of such a group, unless a lookaround encloses it.
                reads_far |= not held or any(opening != "(" for opening in openings)
        elif token in "*+{":
            reads_far = True
    return _Shape(repeats_lookaround, reads_far)


@lru_cache(maxsize=256)
def _linear(pattern: str) -> jsonschema_rs.Validator | None:
    try:
        return jsonschema_rs.validator_for({"pattern": pattern}, pattern_options=jsonschema_rs.RegexOptions())
    except jsonschema_rs.ValidationError:
        return None


@lru_cache(maxsize=256)
def _backtracking(pattern: str, limit: int) -> jsonschema_rs.Validator:
    options = jsonschema_rs.FancyRegexOptions(backtrack_limit=limit)
    return jsonschema_rs.validator_for({"pattern": pattern}, pattern_options=options)
