"""Google's Gemini."""

from typing import Any

from executor.connections.providers import attachments
from executor.connections.providers.base import (
    Answer,
    ModelApi,
    ModelCall,
    Provider,
    not_run_after,
    require_objects,
)
from executor.connections.providers.openai_chat import OpenAIChat
from executor.schemas.aliases import IDENTIFIER
from executor.sdk.files import File
from registry import jsontext

_EXPECTED = "the response, or a candidate's content"
_FINISHED = (None, "STOP", "FINISH_REASON_UNSPECIFIED")
# The SDK spells its fields one way, and the REST API the other.
_PIECE_FIELDS = ("will_continue", "willContinue", "partial_args", "partialArgs")
# Gemini takes this key in a result for a pointer to an attached file, and refuses one that points nowhere.
_REFERENCE = '"$ref"'
_PIECE = "Not run: this is one piece of a streamed call. Send the whole call."


class GeminiChat(OpenAIChat):
    """Chat Completions as Gemini serves it, which keeps Gemini's own rules for names and results."""

    max_tools = 512
    parameter_name = IDENTIFIER

    def messages_for(self, answers: list[Answer]) -> list[dict[str, Any]]:
        # A result that is JSON may be parsed into a function response.
        messages = super().messages_for(answers)
        for answer, message in zip(answers, messages, strict=False):
            if _REFERENCE in message["content"]:
                response = (
                    {"output": message["content"]} if answer.attachments else _response(answer, as_text=True)
                )
                message["content"] = jsontext.dumps(response)
        return messages

    def can_show(self, file: File) -> bool:
        """It has no part for a PDF."""
        return _can_show(file) and file.image_type is not None


class Gemini(Provider):
    name = "gemini"
    telemetry_name = "gemini"
    default_url = "https://generativelanguage.googleapis.com/v1beta/openai"
    max_tools = 512

    @property
    def model_api(self) -> ModelApi:
        """Gemini also serves OpenAI's Chat Completions, so the agent needs no further SDK."""
        return GeminiChat()

    def declare(
        self, name: str, description: str, parameters: dict[str, Any], strict: bool
    ) -> dict[str, Any]:
        return {"name": name, "description": description, "parameters_json_schema": parameters}

    def tools_argument(self, declarations: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [{"function_declarations": declarations}] if declarations else []

    def calls_in(self, message: Any) -> list[ModelCall]:
        finish_reason = None
        if _has_any(message, "candidates", "prompt_feedback", "promptFeedback"):
            # A response to a blocked prompt has no candidates.
            [candidate, *_] = require_objects(message.get("candidates") or [{}], _EXPECTED)
            message, finish_reason = _content_and_finish_reason(candidate)
        elif _has_any(message, "finish_reason", "finishReason"):
            message, finish_reason = _content_and_finish_reason(message)
        is_content = isinstance(message, dict) and ("parts" in message or message.get("role") == "model")
        parts = require_objects((message.get("parts") or []) if is_content else message, _EXPECTED)
        calls = [call for part in parts if (call := part.get("function_call") or part.get("functionCall"))]
        reason_not_to_run = None if finish_reason in _FINISHED else not_run_after(str(finish_reason))
        return [
            ModelCall(
                call.get("id"),
                str(call.get("name", "")),
                call.get("args"),
                _PIECE if any(map(call.get, _PIECE_FIELDS)) else reason_not_to_run,
            )
            for call in require_objects(calls, _EXPECTED)
        ]

    def messages_for(self, answers: list[Answer]) -> list[dict[str, Any]]:
        parts = []
        for answer in answers:
            response: dict[str, Any] = {"name": answer.call.name}
            if answer.attachments:
                response |= _response_with_files(answer)
            else:
                response["response"] = _response(answer, as_text=_REFERENCE in jsontext.dumps(answer.value))
            if answer.call.id:
                response["id"] = answer.call.id
            parts.append({"function_response": response})
        return [{"role": "user", "parts": parts}] if parts else []


def _response(answer: Answer, as_text: bool) -> dict[str, Any]:
    value = answer.value
    if as_text and not isinstance(value, str):
        value = jsontext.dumps(value)
    return {"output" if answer.ok else "error": value}


def _response_with_files(answer: Answer) -> dict[str, Any]:
    parts = attachments.parts_of(answer, _can_show)
    text = attachments.text_in(["It is attached." if isinstance(part, File) else part for part in parts])
    files = [
        {"inline_data": {"mime_type": file.image_type or file.base_type, "data": file.base64()}}
        for file in attachments.files_in(parts)
    ]
    return {"response": {"output": text}} | ({"parts": files} if files else {})


def _can_show(file: File) -> bool:
    return attachments.is_image_or_pdf(file) and file.image_type != "image/gif"


def _has_any(message: Any, *fields: str) -> bool:
    return isinstance(message, dict) and any(field in message for field in fields)


def _content_and_finish_reason(candidate: dict[str, Any]) -> tuple[Any, Any]:
    return candidate.get("content") or [], candidate.get("finish_reason") or candidate.get("finishReason")
