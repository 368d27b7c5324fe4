"""OpenAI's Responses."""

import re
from typing import Any

from executor.connections.providers.base import Answer, ModelCall, objects_in

MOST_TOOLS: int | None = 128
PARAMETER_NAME = re.compile(r".*", re.DOTALL)
STRICT: str | None = "openai"


def declare(name: str, description: str, parameters: dict[str, Any], strict: bool) -> dict[str, Any]:
    # Left out, strict would count as true, and make every optional parameter required.
    return {
        "type": "function",
        "name": name,
        "description": description,
        "parameters": parameters,
        "strict": strict,
    }


def bundle(declarations: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return declarations


def calls_in(message: Any) -> list[ModelCall]:
    if isinstance(message, dict):
        message = [message] if "type" in message else message.get("output")
    items = objects_in(message, "the response, or its output")
    return [
        ModelCall(item.get("call_id"), str(item.get("name", "")), item.get("arguments"))
        for item in items
        if item.get("type") == "function_call"
    ]


def messages_for(answers: list[Answer]) -> list[dict[str, Any]]:
    return [
        {"type": "function_call_output", "call_id": answer.call.id, "output": answer.text}
        for answer in answers
    ]
