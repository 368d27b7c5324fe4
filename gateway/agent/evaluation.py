"""How often a model chooses the expected tool and arguments. No tool is run."""

import contextlib
from typing import Any

from executor.connections.kinds.llm import ModelConnection
from executor.connections.providers.base import ModelCall
from executor.core.errors import Failure
from executor.schemas.aliases import aliases_of
from executor.schemas.builders import record
from executor.schemas.repair import parse_arguments, repair
from executor.schemas.validator import Validator
from executor.schemas.values import check_json_value
from gateway import discovery
from gateway.agent import loop, model_client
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
        "runs": {"type": "integer", "minimum": 1, "maximum": 100},
        "threshold": {"type": "number", "minimum": 0, "maximum": 1},
        "cases": {"type": "array", "items": _CASE, "minItems": 1},
    },
    "cases",
)


def try_case(connection: ModelConnection, identity: Identity, case: dict[str, Any]) -> tuple[bool, bool, str]:
    """Whether the tool was right, whether the arguments were too, and what was chosen."""
    offers = [
        offer for offer in loop.tools_for(identity, case["prompt"], []) if offer is not discovery.SEARCH
    ]
    calls = model_client.ask(connection, loop.SYSTEM, [{"user": case["prompt"]}], offers, "auto").calls
    chosen = ", ".join(f"{call.name}({call.arguments})" for call in calls) or "no tool"
    if case["tool"] is None or {call.name for call in calls} != {case["tool"]}:
        right = case["tool"] is None and not calls
        return right, right, chosen
    schemas = [offer.parameters for offer in offers if offer.name == case["tool"]]
    return (
        True,
        any(_fits(call, schema, case.get("arguments", {})) for call in calls for schema in schemas),
        chosen,
    )


def _fits(call: ModelCall, schema: dict[str, Any], expected: dict[str, Any]) -> bool:
    """Valid once repaired, and equal in the arguments that the case names."""
    with contextlib.suppress(Failure):
        arguments, validator = parse_arguments(call.arguments, False, []), Validator(schema)
        real_names = {alias: name for name, alias in aliases_of(validator.outline.all("properties")).items()}
        arguments = {real_names.get(name, name): value for name, value in arguments.items()}
        if not repair(arguments, validator.problems(arguments, check_json_value(arguments)), validator, []):
            return all(
                name in arguments and jsontext.same(value, arguments[name])
                for name, value in expected.items()
            )
    return False
