"""Asks a model for one turn, through the SDK of its provider."""

import dataclasses
import json
from typing import Any, NamedTuple

from executor.connections.kinds.llm import ModelConnection
from executor.connections.providers.base import ModelRequest, Turn
from executor.connections.providers.errors import ProviderError
from executor.connections.providers.workarounds import Workarounds
from executor.core.deadline import Deadline
from executor.core.errors import Failure, printable
from executor.telemetry import tracing
from gateway.agent.context_window import ContextOverflow
from gateway.agent.prompts import Prompt, request_for

_TURN_TIMEOUT_SECONDS = 300
_CALL_A_TOOL = "Call a tool before you answer."


class ModelReply(NamedTuple):
    turn: Turn
    prefix: str  # A digest of all that the model read.


class ModelClient:
    """Asks for the turns of one run, and remembers what the model has refused."""

    def __init__(self, within: Deadline | None = None) -> None:
        self.within = within
        self.workarounds = Workarounds()
        self.takes_files = True

    def ask(self, connection: ModelConnection, prompt: Prompt) -> ModelReply:
        address = connection.address
        with tracing.Span(f"chat {address.model}", tracing.current(), "CLIENT") as span:
            span.set_attributes(
                {
                    "gen_ai.operation.name": "chat",
                    "gen_ai.provider.name": address.provider.telemetry_name,
                    "gen_ai.request.model": address.model,
                }
            )
            turn, prefix = self._ask_until_accepted(connection, prompt)
            span.set_attributes(
                {
                    "gen_ai.usage.input_tokens": turn.input_tokens,
                    "gen_ai.usage.output_tokens": turn.output_tokens,
                }
            )
        return ModelReply(_cleaned(connection, turn), prefix)

    def _ask_until_accepted(self, connection: ModelConnection, prompt: Prompt) -> ModelReply:
        deadline = Deadline(_TURN_TIMEOUT_SECONDS, self.within)
        while True:
            prompt = dataclasses.replace(prompt, shows_files=self.takes_files)
            request, prefix = request_for(connection.address, prompt)
            try:
                return ModelReply(self._exchange(connection, request, deadline), prefix)
            except ProviderError as error:
                if error.is_refusal:
                    refusal = Turn(error.message, [], [], input_tokens=0, output_tokens=0, ending="refused")
                    return ModelReply(refusal, prefix)
                if error.is_overflow:
                    complaint = connection.scrubber.text(error.message or error.described)
                    raise ContextOverflow(connection.name, prompt, complaint) from None
                if prompt.choice == "required" and error.complains_of("tool.choice"):
                    prompt = dataclasses.replace(prompt, choice="auto", note=_CALL_A_TOOL)
                elif error.may_be_about_files and prompt.has_files_to_show:
                    self.takes_files = False
                else:
                    raise _provider_failure(connection, error) from None
            except Exception as error:  # The SDKs have their own errors, and a misshapen reply can cause any.
                raise _provider_failure(connection, error) from None

    def _exchange(self, connection: ModelConnection, request: ModelRequest, deadline: Deadline) -> Turn:
        from gateway.agent.transport import client_for  # It imports httpx, which only the SDKs need.

        api = connection.address.provider.model_api

        def send(body: dict[str, Any]) -> Any:
            with client_for(connection, deadline) as http_client:
                client_options = {
                    "base_url": connection.url,
                    # The transport adds the real key. Given none, the SDK would look for the server's own.
                    "api_key": "unused",
                    "timeout": _TURN_TIMEOUT_SECONDS,
                    "http_client": http_client,
                }
                try:
                    return api.send(body, request.api_version, client_options)
                except Exception as error:
                    # The SDKs' errors for an HTTP status share these attributes, but no class.
                    if status := getattr(error, "status_code", None):
                        raise ProviderError(getattr(error, "body", None), status) from None
                    raise

        return self.workarounds.ask(api, request, send)


def _cleaned(connection: ModelConnection, turn: Turn) -> Turn:
    """Returns the turn without the provider's key, and without text that could not be stored."""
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
