"""Asks a model for one turn, through the SDK of its provider."""

import dataclasses
import json
from typing import Any

from executor.catalog.declarations import ToolDeclaration
from executor.connections.kinds.llm import ModelConnection
from executor.connections.providers.base import ModelApi, ModelRequest, ToolChoice, Turn
from executor.connections.providers.errors import ProviderError
from executor.core.deadline import Deadline
from executor.core.errors import Failure, printable
from executor.telemetry import tracing
from gateway.agent.transcript import AssistantMessage, TranscriptEntry, UserMessage
from gateway.providers.exchange import export_tools

_TURN_TIMEOUT_SECONDS = 300


def _messages(api: ModelApi, transcript: list[TranscriptEntry]) -> list[Any]:
    """Returns the transcript in the form of the provider's API."""
    messages: list[Any] = []
    for entry in transcript:
        if isinstance(entry, UserMessage):
            messages.append({"role": "user", "content": entry.text})
        elif isinstance(entry, AssistantMessage):
            messages += entry.native or api.assistant_messages(entry.text, entry.calls)
        else:
            messages += api.messages_for([result.as_answer() for result in entry.results])
    return messages


def ask(
    connection: ModelConnection,
    system: str,
    transcript: list[TranscriptEntry],
    tools: list[ToolDeclaration],
    choice: ToolChoice,
    within: Deadline | None = None,
) -> Turn:
    from gateway.agent.transport import client_for  # It imports httpx, which only the SDKs need.

    provider = connection.address.provider
    api = provider.model_api
    model = connection.address.model
    with client_for(connection, Deadline(_TURN_TIMEOUT_SECONDS, within)) as http_client:
        request = ModelRequest(
            model=model,
            api_version=connection.address.api_version,
            system=system,
            messages=_messages(api, transcript),
            tools=export_tools(api.name, tools)["tools"],
            tool_choice=choice,
            client_options={
                "base_url": connection.url,
                # The transport adds the real key. Given none, the SDK would look for the server's own.
                "api_key": "unused",
                "timeout": _TURN_TIMEOUT_SECONDS,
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
                turn = _exchange(api, request)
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
        text=connection.scrubber.text(_without_lone_surrogates(str(turn.text))),
        native=_without_lone_surrogates(turn.native),
        calls=[
            call._replace(
                id=_without_lone_surrogates(call.id),
                name=_without_lone_surrogates(call.name),
                arguments=_without_key(connection, call.arguments),
            )
            for call in turn.calls
        ],
    )


def _exchange(api: ModelApi, request: ModelRequest) -> Turn:
    try:
        return api.turn_in(_send(api, request), request)
    except ProviderError as error:
        if error.is_refusal:
            return Turn(error.message, [], [], input_tokens=0, output_tokens=0, ending="refused")
        raise


def _send(api: ModelApi, request: ModelRequest) -> Any:
    try:
        return api.send(request)
    except Exception as error:
        # The SDKs' errors for an HTTP status share these attributes, but no class.
        if status := getattr(error, "status_code", None):
            raise ProviderError(getattr(error, "body", None), status) from None
        raise


def _without_key(connection: ModelConnection, arguments: Any) -> Any:
    try:
        return connection.scrubber.value(arguments)
    except RecursionError:  # The pipeline refuses arguments that are nested this deeply.
        return arguments


def _without_lone_surrogates(value: Any) -> Any:
    """Half of a surrogate pair could be neither stored nor sent back."""
    return json.loads(json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace"))


def _provider_failure(connection: ModelConnection, error: Exception) -> Failure:
    cause = error.__cause__ or error
    if isinstance(error, ProviderError):
        problem = error.described
        retry = error.may_pass
    elif isinstance(cause, Failure) and cause.code != "invalid_input":
        problem = "cannot be reached." if cause.retry else f"failed. {cause.message}"
        retry = cause.retry
    elif isinstance(cause, TimeoutError):
        problem = f"did not answer within {_TURN_TIMEOUT_SECONDS} s."
        retry = True
    else:
        problem = f"sent a reply that is not in the form of {connection.address.provider.name}."
        retry = False
    message = printable(connection.scrubber.text(f"The model's provider ({connection.name}) {problem}"), 700)
    return Failure("upstream_error", message, retry=retry, started=True)
