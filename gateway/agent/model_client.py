"""One turn from a model, whichever SDK reaches it.

A transcript is a list of entries: {"user": text}, {"assistant": text, "calls": [...]} and {"answers": [...]}.
Within a run an assistant's entry also has "native": its turn as the provider sent it, reasoning included.
"""

import dataclasses
import json
from typing import Any

from executor.catalog.declarations import ToolDeclaration
from executor.connections.kinds.llm import ModelConnection
from executor.connections.providers.base import Answer, ModelApi, ModelCall, ModelRequest, ToolChoice, Turn
from executor.core.deadline import Deadline
from executor.core.errors import Failure, printable
from executor.telemetry import tracing
from gateway.providers.exchange import export_tools

Entry = dict[str, Any]

_SECONDS_FOR_A_TURN = 300


def _messages(api: ModelApi, transcript: list[Entry]) -> list[Any]:
    messages: list[Any] = []
    for entry in transcript:
        if "user" in entry:
            messages.append({"role": "user", "content": entry["user"]})
        elif "assistant" in entry:
            messages += entry.get("native") or api.assistant_messages(
                entry["assistant"], [ModelCall(*call) for call in entry["calls"]]
            )
        else:
            answers = [
                Answer(ModelCall(a["id"], a["tool"], None), a["ok"], a["value"]) for a in entry["answers"]
            ]
            messages += api.messages_for(answers)
    return messages


def ask(
    connection: ModelConnection,
    system: str,
    transcript: list[Entry],
    offers: list[ToolDeclaration],
    choice: ToolChoice,
    within: Deadline | None = None,
) -> Turn:
    from gateway.agent.transport import client_for

    provider = connection.address.provider
    api = provider.model_api
    model = connection.address.model
    with client_for(connection, Deadline(_SECONDS_FOR_A_TURN, within)) as http_client:
        request = ModelRequest(
            model=model,
            api_version=connection.address.api_version,
            system=system,
            messages=_messages(api, transcript),
            tools=export_tools(api.name, offers)["tools"],
            tool_choice=choice,
            client_options={
                "base_url": connection.url,
                # A key is always given, or the SDK would send the server's own from its environment.
                "api_key": connection.api_key or "none",
                "timeout": _SECONDS_FOR_A_TURN,
                "http_client": http_client,
            },
        )
        with tracing.Span(f"chat {model}", tracing.current(), "CLIENT") as span:
            span.set_attributes(
                {
                    "gen_ai.operation.name": "chat",
                    "gen_ai.provider.name": provider.telemetry_name,
                    "gen_ai.request.model": model,
                }
            )
            try:
                turn = api.ask(request)
            except Exception as error:  # The SDKs have their own errors, and a misshapen reply can cause any.
                raise _provider_failure(connection, error) from None
            span.set_attributes(
                {
                    "gen_ai.usage.input_tokens": turn.input_tokens,
                    "gen_ai.usage.output_tokens": turn.output_tokens,
                }
            )
    return dataclasses.replace(
        turn,
        text=connection.scrubber.text(_whole(str(turn.text))),
        native=_whole(turn.native),
        calls=[call._replace(id=_whole(call.id), name=_whole(call.name)) for call in turn.calls],
    )


def _whole(value: Any) -> Any:
    """Half of a surrogate pair could be neither stored nor sent back."""
    return json.loads(json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace"))


def _provider_failure(connection: ModelConnection, error: Exception) -> Failure:
    cause, status = error.__cause__ or error, getattr(error, "status_code", None)
    if status:
        problem, retry = (
            f"answered HTTP {status}: {getattr(error, 'body', '') or ''}",
            status in (408, 409, 429) or status >= 500,
        )
    elif isinstance(cause, Failure) and cause.code != "invalid_input":
        problem, retry = ("cannot be reached." if cause.retry else f"failed. {cause.message}"), cause.retry
    elif isinstance(cause, TimeoutError):
        problem, retry = f"did not answer within {_SECONDS_FOR_A_TURN} s.", True
    else:
        problem, retry = f"sent a reply that is not in the form of {connection.address.provider.name}.", False
    message = printable(connection.scrubber.text(f"The model's provider ({connection.name}) {problem}"), 700)
    return Failure("upstream_error", message, retry=retry, started=True)
