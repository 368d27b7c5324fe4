"""OpenAI's Responses."""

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
        if isinstance(message, dict) and "type" in message:
            message = [message]
        response = message if isinstance(message, dict) else {"output": message}
        items = require_objects(response.get("output"), "the response, or its output")
        reason_not_to_run = not_run_after(_early_end(response))
        return [
            ModelCall(
                item.get("call_id"), str(item.get("name", "")), item.get("arguments"), reason_not_to_run
            )
            for item in items
            if item.get("type") == "function_call"
        ]

    def messages_for(self, answers: list[Answer]) -> list[dict[str, Any]]:
        return [
            {"type": "function_call_output", "call_id": answer.call.id, "output": _output(answer)}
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

    def body_for(self, request: ModelRequest) -> dict[str, Any]:
        return {
            "model": request.model,
            "instructions": request.system,
            "input": request.messages,
            # The provider stores nothing, so the reasoning comes back to be sent with the next request.
            "store": False,
            "include": ["reasoning.encrypted_content"],
            **self.tool_options(request),
        }

    def path_for(self, request: ModelRequest) -> str:
        return "/openai/responses" if request.api_version else "/responses"

    def send(self, body: dict[str, Any], api_version: str | None, client_options: dict[str, Any]) -> Any:
        return self.client(api_version, client_options).responses.create(**body).to_dict(warnings=False)

    def turn_in(self, reply: Any) -> Turn:
        raise_if_error(reply)
        if reply.get("status") not in (None, "completed", "incomplete"):
            raise ProviderError(f"The response's status is {reply['status']}.")
        items = reply["output"]
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
        refusal = "".join(part["refusal"] for part in parts if part["type"] == "refusal")
        usage = reply.get("usage") or {}
        return Turn(
            text=refusal or "".join(part["text"] or "" for part in parts if part["type"] == "output_text"),
            calls=self.calls_in(reply),
            native=[with_json_arguments(item) if item["type"] == "function_call" else item for item in items],
            input_tokens=usage.get("input_tokens") or 0,
            output_tokens=usage.get("output_tokens") or 0,
            ending="refused" if refusal else _ending(reply),
        )


def _output(answer: Answer) -> str | list[dict[str, Any]]:
    if answer.attachments is None:
        return answer.text
    parts = attachments.parts_of(answer)
    return list(map(_item, parts)) if attachments.files_in(parts) else attachments.text_in(parts)


def _item(part: str | File) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    if part.image_type:
        return {"type": "input_image", "image_url": attachments.data_url(part)}
    return {
        "type": "input_file",
        "filename": part.suggested_name("attachment"),
        "file_data": attachments.data_url(part),
    }


def _early_end(response: dict[str, Any]) -> str | None:
    """Returns why the model did not finish its turn. An app may hand over the items alone, so they count too."""
    details = response.get("incomplete_details")
    if isinstance(details, dict) and details.get("reason"):
        return str(details["reason"])
    # The status of any other item is that of a tool which the provider ran itself.
    written = [item for item in response["output"] if item.get("type") in ("function_call", "message")]
    statuses = (part.get("status") for part in (response, *written))
    return next((f"the status {status}" for status in statuses if status not in (None, "completed")), None)


def _ending(response: dict[str, Any]) -> Ending:
    if reason := _early_end(response):
        return "refused" if reason == "content_filter" else "cut_off"
    return "finished"
