"""How often a model chooses the expected tool and arguments. No tool is run."""

import contextlib
from typing import Any, NamedTuple

from executor.catalog.compiled import CompiledVersion
from executor.catalog.lookup import current_catalog
from executor.connections.kinds.llm import ModelConnection
from executor.connections.providers.base import ModelCall
from executor.core.errors import Failure
from executor.schemas.aliases import with_real_names
from executor.schemas.builders import record
from executor.schemas.repair import parse_arguments, repair
from executor.schemas.validator import Validator
from executor.schemas.values import check_json_value
from gateway import discovery
from gateway.agent.model_client import ModelClient
from gateway.agent.prompts import Prompt
from gateway.agent.tool_selection import tools_for
from gateway.agent.transcript import (
    UserMessage,
)
from registry import jsontext
from registry.identity import Identity

_CASE = record(
    {
        "prompt": {"type": "string", "minLength": 1},
        "tool": {"type": ["string", "null"]},
        "arguments": {"type": "object"},
    },
    "prompt",
    "tool",
)
SUITE = record(
    {
        "connection": {"type": "string"},
        "caller": {"type": "string"},
        "toolset": {"type": "string"},
        "runs": {"type": "integer", "minimum": 1, "maximum": 100},
        "threshold": {"type": "number", "minimum": 0, "maximum": 1},
        "cases": {"type": "array", "items": _CASE, "minItems": 1},
    },
    "cases",
)


class CaseResult(NamedTuple):
    has_right_tool: bool
    has_right_arguments: bool
    choice: str  # The calls that the model asked for, as text.


def try_case(connection: ModelConnection, identity: Identity, case: dict[str, Any]) -> CaseResult:
    """Puts the case's prompt to the model once, and judges the calls that it asks for."""
    tools = [tool for tool in tools_for(identity, case["prompt"], []) if tool is not discovery.SEARCH]
    calls = ModelClient().ask(connection, Prompt([UserMessage(case["prompt"])], tools)).turn.calls
    choice = ", ".join(f"{call.name}({call.arguments})" for call in calls) or "no tool"
    if case["tool"] is None:
        return CaseResult(has_right_tool=not calls, has_right_arguments=not calls, choice=choice)
    if {call.name for call in calls} != {case["tool"]}:
        return CaseResult(has_right_tool=False, has_right_arguments=False, choice=choice)
    is_offered = any(tool.name == case["tool"] for tool in tools)
    entry = current_catalog().entry(identity, case["tool"]) if is_offered else None
    expected = case.get("arguments", {})
    matches = entry is not None and any(
        _has_expected_arguments(call, entry.version, expected) for call in calls
    )
    return CaseResult(has_right_tool=True, has_right_arguments=matches, choice=choice)


def _has_expected_arguments(call: ModelCall, version: CompiledVersion, expected: dict[str, Any]) -> bool:
    """Whether the arguments are valid once repaired, and equal to those that the case names."""
    if call.reason_not_to_run:
        return False
    with contextlib.suppress(Failure):
        sent = parse_arguments(call.arguments, False, [])
        arguments = with_real_names(sent, version.names_by_alias)
        if len(arguments) < len(sent):  # A call that gives one parameter under two names is refused.
            return False
        validator = Validator(version.definition.public_parameters)
        if not repair(arguments, validator.problems(arguments, check_json_value(arguments)), validator, []):
            return all(
                name in arguments and jsontext.same(value, arguments[name])
                for name, value in with_real_names(expected, version.names_by_alias).items()
            )
    return False
