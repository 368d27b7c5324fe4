"""OpenAI's Responses."""

from typing import Any

from executor.connections.providers.base import (
    Answer,
    ModelCall,
    ModelRequest,
    Turn,
    require_objects,
)
from executor.connections.providers.openai_base import OpenAIApi
from executor.core.errors import Failure
from registry import jsontext


class OpenAIResponses(OpenAIApi):
    name = "openai-responses"
    is_recommended = True

    def declare(
        self, name: str, description: str, parameters: dict[str, Any], strict: bool
    ) -> dict[str, Any]:
        return {
            "type": "function",
            "name": name,
            "description": description,
            "parameters": parameters,
            "strict": strict,  # Left out, this would count as true and make every parameter required.
        }

    def calls_in(self, message: Any) -> list[ModelCall]:
        if isinstance(message, dict):
            message = [message] if "type" in message else message.get("output")
        return [
            ModelCall(item.get("call_id"), str(item.get("name", "")), item.get("arguments"))
            for item in require_objects(message, "the response, or its output")
            if item.get("type") == "function_call"
        ]

    def messages_for(self, answers: list[Answer]) -> list[dict[str, Any]]:
        return [
            {"type": "function_call_output", "call_id": answer.call.id, "output": answer.text}
            for answer in answers
        ]

    def assistant_messages(self, text: str, calls: list[ModelCall]) -> list[dict[str, Any]]:
        items = [{"role": "assistant", "content": text}] if text else []
        return items + [
            {
                "type": "function_call",
                "call_id": call.id,
                "name": call.name,
                "arguments": jsontext.dumps(call.arguments),
            }
            for call in calls
        ]

    def ask(self, request: ModelRequest) -> Turn:
        response = self.client(request).responses.create(
            model=request.model,
            instructions=request.system,
            input=request.messages,
            # The provider stores nothing, so the reasoning comes back to be sent with the next request.
            store=False,
            include=["reasoning.encrypted_content"],
            **self.tool_options(request),
        )
        reply = response.to_dict(warnings=False)
        if reply.get("status") == "failed":
            raise Failure("upstream_error", f"It says: {reply.get('error')}")
        calls = self.calls_in(reply["output"])
        usage = reply.get("usage") or {}
        return Turn(
            text=response.output_text,
            calls=calls,
            native=reply["output"],
            input_tokens=usage.get("input_tokens") or 0,
            output_tokens=usage.get("output_tokens") or 0,
            cut_off=reply.get("status") == "incomplete",
        )
