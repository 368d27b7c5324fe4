"""Anthropic's Messages."""

import re
from typing import Any

from executor.connections.providers.base import (
    Answer,
    ModelApi,
    ModelCall,
    ModelRequest,
    StrictMode,
    Turn,
    require_objects,
)

_MAX_ANSWER_TOKENS = 8192
# After these stop reasons, the input of a call may be cut off or unchecked.
_UNFINISHED = ("schema_enforcement_failed", "max_tokens", "refusal", "model_context_window_exceeded")


class Anthropic(ModelApi):
    name = "anthropic"
    telemetry_name = "anthropic"
    default_url = "https://api.anthropic.com"
    protocol_headers = {"anthropic-version": "2023-06-01"}
    parameter_name = re.compile(r"[A-Za-z0-9_.-]{1,64}")
    strict_mode = StrictMode(
        extra_keywords=frozenset({"default"}),
        requires_every_property=False,
        limits_per_request={"strict tools": 20, "optional parameters": 24, "union parameters": 16},
    )

    def key_headers(self, api_key: str, api_version: str | None) -> dict[str, str]:
        return {"x-api-key": api_key}

    def declare(
        self, name: str, description: str, parameters: dict[str, Any], strict: bool
    ) -> dict[str, Any]:
        declaration = {"name": name, "description": description, "input_schema": parameters}
        return declaration | ({"strict": True} if strict else {})

    def calls_in(self, message: Any) -> list[ModelCall]:
        content = message.get("content") if isinstance(message, dict) else message
        if isinstance(content, str):
            return []
        stop_reason = message.get("stop_reason") if isinstance(message, dict) else None
        reason_not_to_run = None
        if stop_reason in _UNFINISHED:
            reason_not_to_run = f"Not run: the turn ended with {stop_reason}. Send the call again."
        return [
            ModelCall(block.get("id"), str(block.get("name", "")), block.get("input"), reason_not_to_run)
            for block in require_objects(content, "the assistant's message, or its content")
            if block.get("type") == "tool_use"
        ]

    def messages_for(self, answers: list[Answer]) -> list[dict[str, Any]]:
        results = [
            {
                "type": "tool_result",
                "tool_use_id": answer.call.id,
                "content": answer.text,
                "is_error": not answer.ok,
            }
            for answer in answers
        ]
        return [{"role": "user", "content": results}] if results else []

    def assistant_messages(self, text: str, calls: list[ModelCall]) -> list[dict[str, Any]]:
        blocks = [{"type": "text", "text": text}] if text else []
        blocks += [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in calls
        ]
        return [{"role": "assistant", "content": blocks}]

    def ask(self, request: ModelRequest) -> Turn:
        import anthropic

        tool_options: dict[str, Any] = {}
        if request.tools:  # They stay declared even for a plain answer, because earlier turns mention them.
            choice = "any" if request.tool_choice == "required" else request.tool_choice
            tool_options = {"tools": request.tools, "tool_choice": {"type": choice}}
        # An environment variable could make the SDK's own spans hold the whole conversation.
        client = anthropic.Anthropic(open_telemetry=False, **request.client_options)
        reply = client.messages.create(
            model=request.model,
            max_tokens=_MAX_ANSWER_TOKENS,
            system=request.system,
            messages=request.messages,
            **tool_options,
        ).to_dict(warnings=False)
        usage = reply.get("usage") or {}
        return Turn(
            text="".join(block["text"] for block in reply["content"] if block["type"] == "text"),
            calls=self.calls_in(reply),
            native=[{"role": "assistant", "content": reply["content"]}],
            input_tokens=usage.get("input_tokens") or 0,
            output_tokens=usage.get("output_tokens") or 0,
            cut_off=reply.get("stop_reason") in _UNFINISHED,
        )
