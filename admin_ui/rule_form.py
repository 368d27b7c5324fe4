"""Converts between a policy's rules and the rows of the rule editor, and writes examples that fit a tool."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from django.http import QueryDict

from executor.core.errors import Detail
from executor.schemas.outline import Outline
from registry.models import ToolVersion

BLANK = {"when": "", "then": "require_approval"}


class Row(NamedTuple):
    rule: dict[str, Any]
    mistakes: list[str]


class Example(NamedTuple):
    title: str
    when: str
    then: str
    message: str

    def rule(self) -> dict[str, Any]:
        return {"when": self.when, "then": self.then, "message": self.message}


def rules_from_form(form: QueryDict) -> list[dict[str, Any]]:
    rules: list[dict[str, Any]] = []
    while (when := form.get(f"when-{len(rules)}")) is not None:
        rule = {"when": when.replace("\r\n", "\n").strip(), "then": form.get(f"then-{len(rules)}", "")}
        message = form.get(f"message-{len(rules)}", "").strip()
        rules.append(rule | ({"message": message} if message else {}))
    return rules


def without_blanks(rules: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [rule for rule in rules if rule["when"] or rule.get("message")]


def rows(rules: list[dict[str, Any]], mistakes: Sequence[Detail]) -> list[Row]:
    return [
        Row(rule, [each["message"] for each in mistakes if each["path"].startswith(f"rules[{index}]")])
        for index, rule in enumerate(rules)
    ]


def examples(version: ToolVersion) -> list[Example]:
    return [
        *_examples_with_arguments(Outline.of(version.definition.parameters)),
        Example(
            "After untrusted content",
            '"untrusted" in recent_tags',
            "require_approval",
            "Untrusted content was read before this call.",
        ),
        Example("Without a role", '!("senior" in roles)', "require_approval", "The caller is not a senior."),
        Example(
            "Out of hours",
            'now.getHours("UTC") < 8 || now.getHours("UTC") >= 18',
            "deny",
            "This may only be done between 08:00 and 18:00 UTC.",
        ),
    ]


def _examples_with_arguments(outline: Outline) -> Iterator[Example]:
    names = [name for name in outline.all("properties") if name.isidentifier() and name.isascii()]
    names = [name for name in names if not outline.child(name).secret]

    def guarded(name: str, test: str) -> str:
        is_sure = name in outline.all("required") and "null" not in outline.child(name).types
        return f"arguments.{name} {test}" if is_sure else f"has(arguments.{name}) && arguments.{name} {test}"

    numbers = [name for name in names if outline.child(name).types & {"integer", "number"}]
    if name := min(numbers, key=_is_id, default=None):
        yield Example(f"A large {name}", guarded(name, "> 100"), "require_approval", f"{name} is over 100.")
    texts = [name for name in names if "string" in outline.child(name).types]
    if name := max(texts, key=_is_id, default=None):
        yield Example(f"Another user's {name}", guarded(name, "!= user_id"), "deny", f"Use your own {name}.")


def _is_id(name: str) -> bool:
    return name.lower().endswith(("id", "user", "tenant", "customer"))
