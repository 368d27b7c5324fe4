"""OpenAI's Chat Completions."""

from typing import Any

from executor.connections.providers.base import (
    Answer,
    ModelCall,
    ModelRequest,
    Turn,
    require_objects,
)
from executor.connections.providers.openai_base import OpenAIApi
from registry import jsontext

_EXPECTED = "the assistant's message, with its tool_calls"


class OpenAIChat(OpenAIApi):
    name = "openai-chat"

    def declare(
        self, name: str, description: str, parameters: dict[str, Any], strict: bool
    ) -> dict[str, Any]:
        function = {"name": name, "description": description, "parameters": parameters}
        return {"type": "function", "function": function | ({"strict": True} if strict else {})}

    def calls_in(self, message: Any) -> list[ModelCall]:
        [message] = require_objects([message], _EXPECTED)
        if "choices" in message:
            choices = require_objects(message["choices"], _EXPECTED)
            return self.calls_in(choices[0].get("message")) if choices else []
        # Another provider's message is refused, or its calls would silently go unanswered.
        if _is_chat_message(message) and not message.get("tool_calls"):
            return []
        return [_model_call(call) for call in require_objects(message.get("tool_calls") or None, _EXPECTED)]

    def messages_for(self, answers: list[Answer]) -> list[dict[str, Any]]:
        return [
            {"role": "tool", "tool_call_id": answer.call.id, "content": answer.text} for answer in answers
        ]

    def assistant_messages(self, text: str, calls: list[ModelCall]) -> list[dict[str, Any]]:
        message: dict[str, Any] = {"role": "assistant", "content": text or None}
        if calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": jsontext.dumps(call.arguments)},
                }
                for call in calls
            ]
        return [message]

    def ask(self, request: ModelRequest) -> Turn:
        reply = (
            self.client(request)
            .chat.completions.create(
                model=request.model,
                messages=[{"role": "system", "content": request.system}, *request.messages],
                **self.tool_options(request),
            )
            .to_dict(warnings=False)
        )
        choice = reply["choices"][0]
        message = choice["message"]
        usage = reply.get("usage") or {}
        calls = self.calls_in(message)
        native = {"role": "assistant", "content": message.get("content")}
        if calls:
            native["tool_calls"] = message["tool_calls"]
        return Turn(
            text=message.get("content") or message.get("refusal") or "",
            calls=calls,
            native=[native],
            input_tokens=usage.get("prompt_tokens") or 0,
            output_tokens=usage.get("completion_tokens") or 0,
            cut_off=choice.get("finish_reason") in ("length", "content_filter"),
        )


def _is_chat_message(message: dict[str, Any]) -> bool:
    """Anthropic's messages have a role too, but hold their calls as tool_use blocks."""
    content = message.get("content")
    blocks = require_objects(content, _EXPECTED) if isinstance(content, list) else []
    has_tool_use = any(block.get("type") == "tool_use" for block in blocks)
    return ("tool_calls" in message or "role" in message) and not has_tool_use


def _model_call(call: dict[str, Any]) -> ModelCall:
    function: dict[str, Any] = call["function"] if isinstance(call.get("function"), dict) else {}
    return ModelCall(call.get("id"), str(function.get("name", "")), function.get("arguments"))
