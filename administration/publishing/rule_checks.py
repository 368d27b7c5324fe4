"""Checks a policy's rules against a version of its tool, when either of them changes."""

from typing import Any

from executor.core.errors import Detail, invalid_definition, mistake
from executor.rules.conditions import compile_condition
from executor.rules.language_checks import language_mistakes
from executor.rules.schema_checks import SchemaCheck
from executor.schemas.outline import Outline
from registry.definitions import Plan, Schema
from registry.models import Tool, ToolVersion


def rule_mistakes(rules: list[dict[str, Any]], parameters: Schema, plan: Plan) -> list[Detail]:
    """The rules must be well formed."""
    if not rules:
        return []
    outline = Outline.of(parameters)
    mistakes = []
    for index, rule in enumerate(rules):
        messages = language_mistakes(rule["when"], outline.all("properties"))
        messages = messages or SchemaCheck(compile_condition(rule["when"]), outline, plan.defaults).mistakes
        mistakes += [mistake(f"rules[{index}].when", message) for message in dict.fromkeys(messages)]
    return mistakes


def mistakes_against(rules: list[dict[str, Any]], version: ToolVersion) -> list[Detail]:
    return rule_mistakes(rules, version.definition.parameters, version.parsed_plan)


def require_fitting_rules(tool: Tool, version: ToolVersion) -> None:
    """Refuse to let a version go live under rules that do not fit it."""
    if mistakes := mistakes_against(tool.rules, version):
        failure = invalid_definition(mistakes)
        failure.message = f"The rules of {tool.name} do not fit version {version.number}. {failure.message}"
        raise failure
