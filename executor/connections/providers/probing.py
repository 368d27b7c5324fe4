"""Tests a model's connection by asking the model for one short turn."""

from typing import Any
from urllib.parse import urlencode

from executor.connections import http
from executor.connections.open_connection import OpenConnection
from executor.connections.providers.base import ModelApi, ModelRequest
from executor.connections.providers.errors import ProviderError
from executor.connections.providers.workarounds import Workarounds
from executor.core.deadline import Deadline
from registry import jsontext


def ask_for_one_word(
    connection: OpenConnection, api: ModelApi, model: str, api_version: str | None, deadline: Deadline
) -> None:
    """Raises ProviderError if the provider refuses, and another error if its reply is not a model's turn."""
    # A model that takes no tools is of no use to the agent, so one is offered.
    tool = api.declare("ping", "Does nothing.", {"type": "object", "properties": {}}, strict=False)
    request = ModelRequest(
        model=model,
        api_version=api_version,
        system="Answer in one word.",
        messages=[{"role": "user", "content": "Say OK."}],
        tools=[tool],
        tool_choice="auto",
    )

    def send(body: dict[str, Any]) -> Any:
        post = http.Request(
            "POST",
            api.path_for(request),
            query=urlencode({"api-version": api_version}) if api_version else "",
            headers={"Content-Type": "application/json", **api.protocol_headers},
            body=jsontext.dumps(body).encode(),
        )
        response = http.fetch(connection, post, deadline)
        text = response.body.decode(errors="replace")
        if response.status >= 300:
            raise ProviderError(_json_or_text(text), response.status)
        return jsontext.loads(text)

    Workarounds().ask(api, request, send)


def _json_or_text(text: str) -> Any:
    try:
        return jsontext.loads(text)
    except ValueError:
        return text
