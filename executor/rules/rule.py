"""A rule, and how a record, an approval or a reply names it."""

from typing import Any, Literal, NamedTuple

from executor.rules.conditions import Condition, compile_condition


class Rule(NamedTuple):
    number: int  # This is its place in the policy, from 1.
    when: str
    then: Literal["deny", "require_approval"]
    message: str = ""

    @property
    def condition(self) -> Condition:
        return compile_condition(self.when)

    def document(self) -> dict[str, Any]:
        return self._asdict()


def parse_rules(documents: list[dict[str, Any]]) -> tuple[Rule, ...]:
    """The documents must be well formed, as those of a stored policy are."""
    return tuple(Rule(number, **document) for number, document in enumerate(documents, 1))
