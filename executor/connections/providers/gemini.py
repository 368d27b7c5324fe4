"""Google's Gemini."""

from typing import Any

from executor.connections.providers.base import Answer, ModelCall, objects_in
from executor.schemas.aliases import IDENTIFIER

MOST_TOOLS: int | None = 512
PARAMETER_NAME = IDENTIFIER
STRICT: str | None = None
_EXPECTED = "the response, or a candidate's content"


def declare(name: str, description: str, parameters: dict[str, Any], strict: bool) -> dict[str, Any]:
    return {"name": name, "description": description, "parameters_json_schema": parameters}


def bundle(declarations: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return [{"function_declarations": declarations}] if declarations else []


def calls_in(message: Any) -> list[ModelCall]:
    if isinstance(message, dict) and "candidates" in message:
        return [
            call
            for each in objects_in(message["candidates"], _EXPECTED)[:1]
            for call in calls_in(each.get("content") or [])
        ]
    is_content = isinstance(message, dict) and ("parts" in message or message.get("role") == "model")
    parts = objects_in(message.get("parts") or [] if is_content else message, _EXPECTED)
    # The SDK spells its fields one way, and the REST API the other.
    calls = objects_in(
        [call for part in parts if (call := part.get("function_call") or part.get("functionCall"))], _EXPECTED
    )
    return [ModelCall(call.get("id"), str(call.get("name", "")), call.get("args")) for call in calls]


def messages_for(answers: list[Answer]) -> list[dict[str, Any]]:
    responses = [
        {"name": a.call.name, "response": {"output" if a.ok else "error": a.value}}
        | ({"id": a.call.id} if a.call.id else {})
        for a in answers
    ]
    return (
        [{"role": "user", "parts": [{"function_response": response} for response in responses]}]
        if responses
        else []
    )
