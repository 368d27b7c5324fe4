"""Anthropic's Messages."""

import re
from typing import Any

from executor.connections.providers import attachments
from executor.connections.providers.base import (
    Answer,
    Ending,
    ModelApi,
    ModelCall,
    ModelRequest,
    StrictMode,
    Turn,
    not_run_after,
    require_objects,
)
from executor.connections.providers.errors import raise_if_error
from executor.sdk.files import File

_MAX_OUTPUT_TOKENS = 32_000  # Thinking counts towards this.
# After any other stop reason, the input of a call may be cut off or unchecked.
_CALLS_ARE_WHOLE = (None, "end_turn", "tool_use", "stop_sequence", "pause_turn")
_THINKING = ("thinking", "redacted_thinking")
_INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


class Anthropic(ModelApi):
    name = "anthropic"
    telemetry_name = "anthropic"
    default_url = "https://api.anthropic.com"
    protocol_headers = {"anthropic-version": "2026-10-21"}
    is_append_only = True
    parameter_name = re.compile(r"[A-Za-z0-9_.-]{1,64}")
    strict_mode = StrictMode(
        extra_keywords=frozenset({"default"}),
        requires_every_property=False,
        limits_per_request={"strict tools": 20, "optional parameters": 24, "union parameters": 16},
        has_plain_grammar=True,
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
        reason_not_to_run = None if stop_reason in _CALLS_ARE_WHOLE else not_run_after(str(stop_reason))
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
                "content": _content(answer),
                "is_error": not answer.ok,
            }
            for answer in answers
        ]
        return [{"role": "user", "content": results}] if results else []

    def assistant_messages(self, text: str, calls: list[ModelCall]) -> list[dict[str, Any]]:
        blocks = [{"type": "text", "text": text}] if text.strip() else []
        blocks += [
            {"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments} for call in calls
        ]
        return [{"role": "assistant", "content": blocks}]

    def without_bound_reasoning(self, message: dict[str, Any]) -> dict[str, Any]:
        blocks = [block for block in message["content"] if block["type"] not in _THINKING]
        return message | {"content": blocks}

    def body_for(self, request: ModelRequest) -> dict[str, Any]:
        body: dict[str, Any] = {
            "model": request.model,
            "max_tokens": _MAX_OUTPUT_TOKENS,
            "system": request.system,
            "messages": request.messages,
        }
        if request.tools:  # They stay declared even for a plain answer, because earlier turns mention them.
            choice = "any" if request.tool_choice == "required" else request.tool_choice
            body |= {"tools": request.tools, "tool_choice": {"type": choice}}
        return body

    def path_for(self, request: ModelRequest) -> str:
        return "/v1/messages"

    def send(self, body: dict[str, Any], api_version: str | None, client_options: dict[str, Any]) -> Any:
        import anthropic

        # An environment variable could make the SDK's own spans hold the whole conversation.
        client = anthropic.Anthropic(open_telemetry=False, **client_options)
        return client.messages.create(**body).to_dict(warnings=False)

    def turn_in(self, reply: Any) -> Turn:
        raise_if_error(reply)
        usage = reply.get("usage") or {}
        text = "".join(block["text"] for block in reply["content"] if block["type"] == "text")
        # The API may send a blank text block, but refuses to take one back.
        blocks = [block for block in reply["content"] if block["type"] != "text" or block["text"].strip()]
        return Turn(
            text=(reply.get("stop_details") or {}).get("explanation") or text,
            calls=self.calls_in(reply),
            native=[{"role": "assistant", "content": blocks}],
            input_tokens=sum(usage.get(count) or 0 for count in _INPUT_COUNTS),
            output_tokens=usage.get("output_tokens") or 0,
            ending=_ending(reply.get("stop_reason")),
        )


def _content(answer: Answer) -> str | list[dict[str, Any]]:
    if answer.attachments is None:
        return answer.text
    parts = attachments.parts_of(answer)
    return list(map(_block, parts)) if attachments.files_in(parts) else attachments.text_in(parts)


def _block(part: str | File) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    source = {"type": "base64", "media_type": part.image_type or part.base_type, "data": part.base64()}
    return {"type": "image" if part.image_type else "document", "source": source}


def _ending(stop_reason: str | None) -> Ending:
    if stop_reason == "refusal":
        return "refused"
    return "finished" if stop_reason in _CALLS_ARE_WHOLE and stop_reason != "pause_turn" else "cut_off"
