"""OpenAI's Chat Completions."""

import re
from typing import Any

from executor.connections.providers.base import Answer, ModelCall, objects_in

MOST_TOOLS: int | None = 128
PARAMETER_NAME = re.compile(r".*", re.DOTALL)
STRICT: str | None = "openai"
_EXPECTED = "the assistant's message, with its tool_calls"


def declare(name: str, description: str, parameters: dict[str, Any], strict: bool) -> dict[str, Any]:
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function | ({"strict": True} if strict else {})}


def bundle(declarations: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return declarations


def calls_in(message: Any) -> list[ModelCall]:
    [message] = objects_in([message], _EXPECTED)
    if "choices" in message:
        return [
            call
            for choice in objects_in(message["choices"], _EXPECTED)[:1]
            for call in calls_in(choice.get("message"))
        ]
    blocks = objects_in(message["content"], _EXPECTED) if isinstance(message.get("content"), list) else []
    is_ours = message.keys() & {"tool_calls", "role"} and all(
        block.get("type") != "tool_use" for block in blocks
    )
    calls = objects_in(message.get("tool_calls") or ([] if is_ours else None), _EXPECTED)
    functions: list[dict[str, Any]] = [
        call["function"] if isinstance(call.get("function"), dict) else {} for call in calls
    ]
    return [
        ModelCall(call.get("id"), str(f.get("name", "")), f.get("arguments"))
        for call, f in zip(calls, functions, strict=True)
    ]


def messages_for(answers: list[Answer]) -> list[dict[str, Any]]:
    return [{"role": "tool", "tool_call_id": answer.call.id, "content": answer.text} for answer in answers]
