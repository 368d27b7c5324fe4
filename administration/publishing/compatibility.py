"""What a new version would break for those who call the present one."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from administration.publishing.saved_tests import is_whole
from executor.core.errors import Failure, printable
from executor.schemas.masking import MASK
from executor.schemas.outline import Outline
from executor.schemas.repair import repair
from executor.schemas.validator import Validator
from executor.schemas.values import check_json_value
from registry import jsontext
from registry.definitions import Definition
from registry.models import CallRecord, Tool

_RECENT_CALLS, _DEEPEST, _MOST_WARNINGS = 1000, 6, 30
_LOWER = ("minimum", "exclusiveMinimum", "minLength", "minItems")
_UPPER = ("maximum", "exclusiveMaximum", "maxLength", "maxItems")


@dataclass(frozen=True)
class Breakage:
    schema_changes: list[str] = field(default_factory=list)
    recent_calls: int = 0
    refused_calls: int = 0  # The new schema would refuse this many of the recent calls.

    @property
    def warnings(self) -> list[str]:
        if not self.refused_calls:
            return self.schema_changes
        share = f"{self.refused_calls:,} of the last {self.recent_calls:,}"
        return [*self.schema_changes, f"The new schema would refuse {share} successful calls."]


def breaking_changes(tool: Tool, definition: Definition) -> list[str]:
    """Returns a warning for each way in which publishing the definition may break callers."""
    return find_breakage(tool, definition).warnings


def find_breakage(tool: Tool, definition: Definition) -> Breakage:
    """Compares a definition with the published version. `tool` is as it was before the change."""
    if tool.published is None:
        return Breakage()
    present = tool.published.definition
    old, new = present.public_parameters, definition.public_parameters
    if old == new and present.strict_arguments >= definition.strict_arguments:
        return Breakage()
    found = _differences(Outline.of(old), Outline.of(new), "", 0)
    warnings = [printable(warning, 300) for warning, _ in zip(found, range(_MOST_WARNINGS), strict=False)]
    recent, validator = _recent_arguments(tool, present.bind), Validator(new)
    refused = sum(_is_refused(arguments, validator, definition.strict_arguments) for arguments in recent)
    return Breakage(warnings, recent_calls=len(recent), refused_calls=refused)


def _differences(old: Outline, new: Outline, path: str, depth: int) -> Iterator[str]:
    if path:
        yield from _narrowings(old, new, path)
    if depth >= _DEEPEST:
        return
    prefix, kept = f"{path}." if path else "", set(new.all("properties"))
    for name in dict.fromkeys(new.all("required")):
        if name not in old.all("required"):
            yield f"The parameter {prefix}{name} is now required."
    for name in dict.fromkeys(old.all("properties")):
        if name in kept:
            yield from _differences(old.child(name), new.child(name), prefix + name, depth + 1)
        else:
            yield f"The parameter {prefix}{name} was removed."
    if new.first("items"):
        yield from _differences(old.child(0), new.child(0), f"{path}[]", depth + 1)


def _narrowings(old: Outline, new: Outline, path: str) -> Iterator[str]:
    before, after = set(old.all("type")) or {"any type"}, set(new.all("type"))
    if after and (lost := before - after - ({"integer"} if "number" in after else set())):
        yield f"The parameter {path} no longer takes {' or '.join(sorted(lost))}: only {' or '.join(sorted(after))}."
    if (allowed := new.all("enum")) and (
        not old.all("enum") or any(value not in allowed for value in old.all("enum"))
    ):
        yield f"The parameter {path} now takes only {jsontext.dumps(allowed)}."
    for keyword in (*_LOWER, *_UPPER, "pattern", "format", "const", "multipleOf"):
        was, now = old.first(keyword), new.first(keyword)
        if now is not None and now != was:
            looser = was is not None and (
                (keyword in _LOWER and now < was) or (keyword in _UPPER and now > was)
            )
            if not looser:
                yield f"The parameter {path} now has the {keyword} {jsontext.dumps(now)}."


def _recent_arguments(tool: Tool, bound: dict[str, str]) -> list[dict[str, Any]]:
    latest = CallRecord.objects.filter(tool=tool.name).order_by("-started_at")[:_RECENT_CALLS]
    return [
        {name: value for name, value in arguments.items() if name not in bound}
        for outcome, door, arguments in latest.values_list("outcome", "door", "arguments")
        if outcome == "ok"
        and door not in ("console", "test")
        and isinstance(arguments, dict)
        and is_whole(arguments)
    ]


def _is_refused(arguments: dict[str, Any], validator: Validator, strict: bool) -> bool:
    try:
        problems = validator.problems(arguments, check_json_value(arguments))
        problems = problems if strict else repair(arguments, problems, validator, [])
    except Failure:
        return True
    return any(problem.value != MASK for problem in problems)  # What a secret was, nobody knows.
