"""OpenAI's Chat Completions."""

import re
from typing import Any

from executor.connections.providers import attachments
from executor.connections.providers.base import (
    Answer,
    Ending,
    ModelCall,
    ModelRequest,
    Turn,
    not_run_after,
    require_objects,
)
from executor.connections.providers.errors import ProviderError, raise_if_error
from executor.connections.providers.openai_base import OpenAIApi, with_json_arguments
from executor.sdk.files import File
from registry import jsontext

_EXPECTED = "the assistant's message, with its tool_calls"
# Compatible servers add finish reasons of their own. One that is not known to be a normal end runs no call.
_FINISHED = re.compile(
    r"stop(_sequence)?|(tool|function)_calls?|tool_use|eos(_token)?|end(_turn)?|completed?"
)
_REFUSED = re.compile(
    r"content_filter|refusal|sensitive|safety|recitation|prohibited_content|blocklist|spii|model_armor"
)
_FAILED = re.compile(r"error|abort|insufficient_system_resource|malformed")
_SEE_BELOW = "It follows these results."
_REASONING_FIELDS = ("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks")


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
            if not choices:
                return []
            message = choices[0]
        reason_not_to_run = None
        if "message" in message:
            reason_not_to_run = not_run_after(_early_end(message))
            [message] = require_objects([message["message"]], _EXPECTED)
        # Another provider's message is refused, or its calls would silently go unanswered.
        if _is_chat_message(message) and not message.get("tool_calls"):
            return []
        calls = require_objects(message.get("tool_calls") or None, _EXPECTED)
        return [_model_call(call, reason_not_to_run) for call in calls]

    def messages_for(self, answers: list[Answer]) -> list[dict[str, Any]]:
        """A tool's message holds only text, so images and PDFs follow the last one in a user's message."""
        messages: list[dict[str, Any]] = []
        file_parts = []
        for answer in answers:
            text = answer.text
            if answer.attachments:
                parts = attachments.parts_of(answer, self.can_show)
                text = attachments.text_in([_SEE_BELOW if isinstance(part, File) else part for part in parts])
                for file in attachments.files_in(parts):
                    label = attachments.label(answer.attachments.index_of(file), file)
                    origin = (
                        f"{label} is from the tool {answer.call.name} ({answer.call.id}), not from the user:"
                    )
                    file_parts += [{"type": "text", "text": origin}, _file_part(file)]
            messages.append({"role": "tool", "tool_call_id": answer.call.id, "content": text})
        return [*messages, {"role": "user", "content": file_parts}] if file_parts else messages

    def can_show(self, file: File) -> bool:
        return attachments.is_image_or_pdf(file)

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

    def without_bound_reasoning(self, message: dict[str, Any]) -> dict[str, Any]:
        """Gateways pass Claude's thinking on: LiteLLM as thinking_blocks, and OpenRouter as reasoning_details."""
        details = message.get("reasoning_details") or ()
        if message.get("thinking_blocks") or any("anthropic" in str(each.get("format")) for each in details):
            return {name: value for name, value in message.items() if name not in _REASONING_FIELDS}
        return message

    def body_for(self, request: ModelRequest) -> dict[str, Any]:
        messages = [{"role": "system", "content": request.system}, *request.messages]
        return {"model": request.model, "messages": messages, **self.tool_options(request)}

    def path_for(self, request: ModelRequest) -> str:
        deployment = f"/openai/deployments/{request.model}" if request.api_version else ""
        return f"{deployment}/chat/completions"

    def send(self, body: dict[str, Any], api_version: str | None, client_options: dict[str, Any]) -> Any:
        return (
            self.client(api_version, client_options).chat.completions.create(**body).to_dict(warnings=False)
        )

    def turn_in(self, reply: Any) -> Turn:
        raise_if_error(reply)
        choice = reply["choices"][0]
        raise_if_error(choice)
        message = choice.get("message") or {"role": "assistant"}  # A filtered choice may have none.
        ending = "refused" if message.get("refusal") else _ending(choice)
        if ending == "finished" and not choice.get("message"):
            raise ValueError("The choice has no message.")
        calls = self.calls_in(choice | {"message": message})
        if not calls and _FAILED.search(reason := _early_end(choice) or ""):
            raise ProviderError({"message": f"The turn ended with {reason}.", "code": "server_error"})
        # Servers keep their reasoning in fields of their own, and want it back.
        native = {"content": None} | message | {"role": "assistant"}
        if calls:
            native["tool_calls"] = [_resendable(call) for call in message["tool_calls"]]
        usage = reply.get("usage") or {}
        input_tokens = usage.get("prompt_tokens") or 0
        # Gemini and xAI count reasoning in the total alone.
        output_tokens = max(
            usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - input_tokens
        )
        return Turn(
            text=message.get("refusal") or _text_of(message.get("content")),
            calls=calls,
            native=[native],
            input_tokens=input_tokens,
            output_tokens=output_tokens,
            ending=ending,
        )


def _file_part(file: File) -> dict[str, Any]:
    if file.image_type:
        return {"type": "image_url", "image_url": {"url": attachments.data_url(file)}}
    return {
        "type": "file",
        "file": {"filename": file.suggested_name("attachment"), "file_data": attachments.data_url(file)},
    }


def _early_end(choice: dict[str, Any]) -> str | None:
    """Returns the finish reason, unless the model finished its turn."""
    reason = str(choice.get("finish_reason") or "stop").lower()
    return None if _FINISHED.fullmatch(reason) else reason


def _ending(choice: dict[str, Any]) -> Ending:
    if reason := _early_end(choice):
        return "refused" if _REFUSED.search(reason) else "cut_off"
    return "finished"


def _text_of(content: Any) -> str:
    """Mistral's reasoning models send a list of parts, some of which are thinking."""
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part["type"] == "text")
    return str(content or "")


def _resendable(call: dict[str, Any]) -> dict[str, Any]:
    function = call.get("function")
    return call | {"function": with_json_arguments(function)} if isinstance(function, dict) else call


def _is_chat_message(message: dict[str, Any]) -> bool:
    """Anthropic's messages have a role too, but hold their calls as tool_use blocks."""
    content = message.get("content")
    blocks = require_objects(content, _EXPECTED) if isinstance(content, list) else []
    has_tool_use = any(block.get("type") == "tool_use" for block in blocks)
    return ("tool_calls" in message or "role" in message) and not has_tool_use


def _model_call(call: dict[str, Any], reason_not_to_run: str | None) -> ModelCall:
    function: dict[str, Any] = call["function"] if isinstance(call.get("function"), dict) else {}
    return ModelCall(
        call.get("id"), str(function.get("name", "")), function.get("arguments"), reason_not_to_run
    )
