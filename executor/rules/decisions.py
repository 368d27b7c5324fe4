"""What a tool's rules decide about one call. Real calls, Explain and the replay all ask here."""

import contextlib
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from executor.rules import cost, values
from executor.rules.conditions import CannotEvaluate, InvalidCondition
from executor.rules.rule import Rule
from executor.schemas.outline import Outline


@dataclass(slots=True)
class Facts:
    """What the variables of a rule are made from."""

    arguments: dict[str, Any]
    outline: Outline
    code_defaults: dict[str, Any]
    caller: str
    roles: Collection[str]
    user_id: str | None
    now: datetime
    load_recent_tags: Callable[[], list[str]]  # This is called at most once, and only if a rule uses them.
    recent_tags: list[str] | None = None
    unknown: frozenset[str] = frozenset()  # A real call has every variable, but a report may lack these.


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
        condition = rule.condition
    except InvalidCondition:  # A newer library may refuse what an older one let be stored.
        raise CannotEvaluate("it is not valid CEL") from None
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
        variables["now"] = facts.now
    if "recent_tags" in used:
        if facts.recent_tags is None:
            facts.recent_tags = facts.load_recent_tags()
        variables["recent_tags"] = facts.recent_tags
    if (condition.loops or condition.sought) and "arguments" in used:
        other_items = len(facts.roles) + len(variables.get("recent_tags", ())) + rule.when.count(",")
        cost.refuse_if_too_costly(condition, variables["arguments"], other_items)
    return condition.holds(variables)
