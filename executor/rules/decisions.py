"""What a tool's rules decide about one call. Real calls, Explain and the replay all ask here."""

import contextlib
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, NamedTuple

from executor.rules import cost, values
from executor.rules.comparisons import NotSimple
from executor.rules.conditions import (
    CannotEvaluate,
    Condition,
    InvalidCondition,
    LibraryMissing,
    compile_condition,
)
from executor.rules.facts import Facts
from executor.rules.rule import Rule


class Decision(NamedTuple):
    """The rule that refuses a call, or else all those that want it approved."""

    rules: tuple[Rule, ...]
    problem: str = ""  # This says why the rule could not be evaluated.

    @property
    def refuses(self) -> bool:
        return bool(self.problem) or self.rules[0].then == "deny"

    def documents(self) -> list[dict[str, Any]]:
        problem = {"problem": self.problem} if self.problem else {}
        return [rule.document() | problem for rule in self.rules]


def decide(rules: Iterable[Rule], facts: Facts) -> Decision | None:
    """A denial comes before a rule that cannot be evaluated, and that before any approval."""
    undecided = None
    asking = []
    for rule in rules:
        try:
            if not holds(rule, facts):
                continue
        except CannotEvaluate as reason:
            undecided = undecided or Decision((rule,), str(reason))
        else:
            if rule.then == "deny":
                return Decision((rule,))
            asking.append(rule)
    return undecided or (Decision(tuple(asking)) if asking else None)


def depends_on_unknown(rule: Rule, facts: Facts) -> frozenset[str]:
    """Return the unknown variables that the rule uses, unless the others settle it, as in `false && unknown`."""
    if missing := rule.condition.variables & facts.unknown:
        with contextlib.suppress(CannotEvaluate):
            holds(rule, facts)
            return frozenset()
    return missing


def holds(rule: Rule, facts: Facts) -> bool:
    try:
        condition = compile_condition(rule.when)
    except LibraryMissing:
        raise CannotEvaluate("the package cel-expr-python is not installed") from None
    except InvalidCondition:  # A newer library may refuse what an older one let be stored.
        raise CannotEvaluate("it is not valid CEL") from None
    if condition.simple_test and not facts.unknown:
        try:
            return condition.simple_test(facts)
        except NotSimple:
            pass
    return holds_by_library(condition, facts)


def holds_by_library(condition: Condition, facts: Facts) -> bool:
    used = condition.variables - facts.unknown
    variables: dict[str, Any] = {"caller": facts.caller}
    if "arguments" in used:
        variables["arguments"] = values.arguments_for(
            condition, facts.arguments, facts.outline, facts.code_defaults
        )
    if "user_id" in used:
        variables["user_id"] = facts.user_id and values.exact_text(facts.user_id)
    if "roles" in used:
        variables["roles"] = sorted(facts.roles)
    if "now" in used:
        variables["now"] = facts.now or datetime.now(UTC)
    if "recent_tags" in used:
        variables["recent_tags"] = facts.tags()
    if (condition.loops or condition.sought or condition.patterns) and "arguments" in used:
        other_items = len(facts.roles) + len(variables.get("recent_tags", ())) + condition.text.count(",")
        cost.refuse_if_too_costly(condition, variables["arguments"], other_items)
    return condition.holds(variables)
