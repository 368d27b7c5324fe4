"""Finds what a new version would break for the callers of the published one."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from administration.publishing.saved_tests import is_truncated
from executor.core.errors import Failure, printable
from executor.schemas.masking import MASK
from executor.schemas.outline import Outline
from executor.schemas.repair import repair
from executor.schemas.validator import Validator
from executor.schemas.values import check_json_value
from registry import jsontext
from registry.definitions import Schema
from registry.models import CallRecord, ToolVersion
from registry.models.audit import TRIAL_DOORS

_RECENT_CALLS = 1000
_MAX_DEPTH = 6
_MAX_WARNINGS = 30
_LOWER_BOUNDS = ("minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties")
_UPPER_BOUNDS = ("maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties")
_SENT_BY_CALLERS = ("user_id", "session_id")
_REMOVED = "was removed."
_OTHER_NAME = "\0"  # No schema declares this, so it stands for every name that is not declared.


@dataclass(frozen=True)
class Breakage:
    schema_changes: list[str] = field(default_factory=list)
    recent_calls: int = 0
    refused_calls: int = 0  # The new schema would refuse this many of the recent calls.
    callers: frozenset[str] = frozenset()  # They made those calls.

    @property
    def refusals(self) -> str:
        share = f"{self.refused_calls:,} of the last {self.recent_calls:,}"
        return f"The new schema would refuse {share} successful calls."

    @property
    def warnings(self) -> list[str]:
        return [*self.schema_changes, self.refusals] if self.refused_calls else self.schema_changes


def find_breakage(name: str, replaced: ToolVersion, version: ToolVersion) -> Breakage:
    """Compare a version of the named tool with the one that its callers have been using."""
    published, definition = replaced.definition, version.definition
    old, new = _accepted(replaced), _accepted(version)
    warnings = [
        f"Every call must now give its {source}."
        for source in _SENT_BY_CALLERS
        if source in definition.bind.values() and source not in published.bind.values()
    ]
    becomes_strict = definition.strict_arguments and not published.strict_arguments
    if old == new and not becomes_strict:
        return Breakage(warnings)
    differences = _differences(Outline.of(old), Outline.of(new), path="", depth=0)
    warnings += [printable(warning, 300) for warning in itertools.islice(differences, _MAX_WARNINGS)]
    recent = _recent_calls(name, published.bind)
    validator = Validator(new)
    refused = [call for call in recent if _is_refused(call.arguments, validator, definition.strict_arguments)]
    return Breakage(warnings, len(recent), len(refused), frozenset(call.caller for call in refused))


def canary_obstacles(name: str, published: ToolVersion, version: ToolVersion) -> list[str]:
    """Return what would go wrong for callers who are shown the published version, and run this one."""
    old, new = published.definition, version.definition
    obstacles = list(find_breakage(name, published, version).warnings)
    if new.effect != old.effect:
        obstacles.append(f"Its effect is {new.effect}, and callers are told that it is {old.effect}.")
    if new.bind != old.bind:
        obstacles.append("It binds other parameters.")
    if version.parsed_plan.streams != published.parsed_plan.streams:
        obstacles.append("Only one of the two versions streams its result.")
    if (
        isinstance(old.returns, dict)
        and old.returns != new.returns
        and _may_return_more(old.returns, new.returns)
    ):
        obstacles.append("Its result may not fit the `returns` that callers are told.")
    return obstacles


def _may_return_more(old: Schema, new: Any) -> bool:
    """A result is compared in the other direction: the old schema must accept what the new one does."""
    if not isinstance(new, dict):
        return True
    is_closed = '"additionalProperties":false' in jsontext.dumps(old)
    differences = _differences(Outline.of(new), Outline.of(old), path="result", depth=0)
    return any(is_closed or not difference.endswith(_REMOVED) for difference in differences)


def _accepted(version: ToolVersion) -> Schema:
    """The schema of what a call may send, which is narrower than the declared one if the code takes less."""
    schema = version.definition.public_parameters
    if (names := version.parsed_plan.accepts) is None:
        return schema
    undeclared: Schema = {name: {} for name in names if name not in version.definition.bind}
    return schema | {"properties": undeclared | schema.get("properties", {}), "additionalProperties": False}


def _differences(old: Outline, new: Outline, path: str, depth: int) -> Iterator[str]:
    """Yield the warnings for the parameter at `path` and for all that is nested in it."""
    if path:
        yield from _narrowings(old, new, path)
    if depth >= _MAX_DEPTH:
        return
    prefix = f"{path}." if path else ""
    new_properties = set(new.all("properties"))
    for name in dict.fromkeys(new.all("required")):
        if name not in old.all("required"):
            yield f"The parameter {prefix}{name} is now required."
    for name in dict.fromkeys(old.all("properties")):
        if name in new_properties:
            yield from _differences(old.child(name), new.child(name), prefix + name, depth + 1)
        else:
            yield f"The parameter {prefix}{name} {_REMOVED}"
    if old.first("additionalProperties") is not False and "object" in old.types:
        if new.first("additionalProperties") is False:
            yield f"{f'The parameter {path}' if path else 'It'} no longer takes names that it does not declare."
        elif isinstance(new.first("additionalProperties"), dict):
            yield from _differences(old.child(_OTHER_NAME), new.child(_OTHER_NAME), f"{prefix}*", depth + 1)
    if new.first("items"):
        yield from _differences(old.child(0), new.child(0), f"{path}[]", depth + 1)


def _narrowings(old: Outline, new: Outline, path: str) -> Iterator[str]:
    """Yield a warning for each type, value or range that this one parameter stops accepting."""
    old_types = set(old.all("type")) or {"any type"}
    new_types = set(new.all("type"))
    lost_types = old_types - new_types
    if "number" in new_types:
        lost_types.discard("integer")
    if new_types and lost_types:
        lost = " or ".join(sorted(lost_types))
        yield f"The parameter {path} no longer takes {lost}: only {' or '.join(sorted(new_types))}."

    old_values = old.all("enum")
    new_values = new.all("enum")
    if new_values and (not old_values or any(value not in new_values for value in old_values)):
        yield f"The parameter {path} now takes only {jsontext.dumps(new_values)}."

    for keyword in (*_LOWER_BOUNDS, *_UPPER_BOUNDS, "pattern", "format", "const", "multipleOf"):
        if _is_stricter(keyword, old.first(keyword), new.first(keyword)):
            yield f"The parameter {path} now has the {keyword} {jsontext.dumps(new.first(keyword))}."


def _is_stricter(keyword: str, old: Any, new: Any) -> bool:
    """Return whether a keyword's new value may refuse what the old one accepted. None means it is absent."""
    if new is None or new == old:
        return False
    if old is not None and keyword in _LOWER_BOUNDS:
        return bool(new > old)
    if old is not None and keyword in _UPPER_BOUNDS:
        return bool(new < old)
    return True


class _RecentCall(NamedTuple):
    caller: str
    arguments: dict[str, Any]


def _recent_calls(tool_name: str, bound: dict[str, str]) -> list[_RecentCall]:
    """Return what callers sent in the latest successful calls, leaving out editors' trials and tests."""
    latest = CallRecord.objects.filter(tool=tool_name).order_by("-started_at")[:_RECENT_CALLS]
    return [
        _RecentCall(caller, {name: value for name, value in arguments.items() if name not in bound})
        for outcome, door, caller, arguments in latest.values_list("outcome", "door", "caller", "arguments")
        if outcome == "ok"
        and door not in TRIAL_DOORS
        and isinstance(arguments, dict)
        and not is_truncated(arguments)
    ]


def _is_refused(arguments: dict[str, Any], validator: Validator, strict: bool) -> bool:
    """Return whether the new schema would refuse these arguments, even after any repair that it allows."""
    try:
        problems = validator.problems(arguments, check_json_value(arguments))
        if not strict:
            problems = repair(arguments, problems, validator, [])
    except Failure:
        return True
    # The log does not hold the real value of a secret, so a problem with a masked one proves nothing.
    return any(problem.value != MASK for problem in problems)
