"""Anthropic's Messages."""

import re
from typing import Any

from executor.connections.providers.base import Answer, ModelCall, objects_in

MOST_TOOLS: int | None = None
PARAMETER_NAME = re.compile(r"[A-Za-z0-9_.-]{1,64}")
STRICT: str | None = "anthropic"
# After these the input of a call may be cut off or unchecked.
UNFINISHED = ("schema_enforcement_failed", "max_tokens", "refusal", "model_context_window_exceeded")


def declare(name: str, description: str, parameters: dict[str, Any], strict: bool) -> dict[str, Any]:
    return {"name": name, "description": description, "input_schema": parameters} | (
        {"strict": True} if strict else {}
    )


def bundle(declarations: list[dict[str, Any]]) -> list[dict[str, Any]]:
    return declarations


def calls_in(message: Any) -> list[ModelCall]:
    content = message.get("content") if isinstance(message, dict) else message
    blocks = (
        [] if isinstance(content, str) else objects_in(content, "the assistant's message, or its content")
    )
    reason = message.get("stop_reason") if isinstance(message, dict) else None
    flaw = f"Not run: the turn ended with {reason}. Send the call again." if reason in UNFINISHED else None
    return [
        ModelCall(block.get("id"), str(block.get("name", "")), block.get("input"), flaw)
        for block in blocks
        if block.get("type") == "tool_use"
    ]


def messages_for(answers: list[Answer]) -> list[dict[str, Any]]:
    results = [
        {"type": "tool_result", "tool_use_id": a.call.id, "content": a.text, "is_error": not a.ok}
        for a in answers
    ]
    return [{"role": "user", "content": results}] if results else []
