"""Google's Gemini."""

from typing import Any

from executor.connections.providers.base import (
    Answer,
    ModelApi,
    ModelCall,
    Provider,
    require_objects,
)
from executor.connections.providers.openai_chat import OpenAIChat

_EXPECTED = "the response, or a candidate's content"


class Gemini(Provider):
    name = "gemini"
    telemetry_name = "gemini"
    default_url = "https://generativelanguage.googleapis.com/v1beta/openai"
    max_tools = 512

    @property
    def model_api(self) -> ModelApi:
        """Gemini also serves OpenAI's Chat Completions, so the agent needs no further SDK."""
        return OpenAIChat()

    def declare(
        self, name: str, description: str, parameters: dict[str, Any], strict: bool
    ) -> dict[str, Any]:
        return {"name": name, "description": description, "parameters_json_schema": parameters}

    def tools_argument(self, declarations: list[dict[str, Any]]) -> list[dict[str, Any]]:
        return [{"function_declarations": declarations}] if declarations else []

    def calls_in(self, message: Any) -> list[ModelCall]:
        if isinstance(message, dict) and "candidates" in message:
            candidates = require_objects(message["candidates"], _EXPECTED)
            return self.calls_in(candidates[0].get("content") or []) if candidates else []
        is_content = isinstance(message, dict) and ("parts" in message or message.get("role") == "model")
        parts = require_objects((message.get("parts") or []) if is_content else message, _EXPECTED)
        # The SDK spells its fields one way, and the REST API the other.
        calls = [call for part in parts if (call := part.get("function_call") or part.get("functionCall"))]
        return [
            ModelCall(call.get("id"), str(call.get("name", "")), call.get("args"))
            for call in require_objects(calls, _EXPECTED)
        ]

    def messages_for(self, answers: list[Answer]) -> list[dict[str, Any]]:
        parts = []
        for answer in answers:
            response = {
                "name": answer.call.name,
                "response": {"output" if answer.ok else "error": answer.value},
            }
            if answer.call.id:
                response["id"] = answer.call.id
            parts.append({"function_response": response})
        return [{"role": "user", "parts": parts}] if parts else []
