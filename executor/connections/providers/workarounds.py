"""Asks again, in another way, when a provider refuses a request for a rule that only some models have.

Models come and go too fast for a table of their rules, so the provider's own complaint selects the remedy.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from executor.connections.providers.base import ModelApi, ModelRequest, Turn
from executor.connections.providers.errors import ProviderError

Body = dict[str, Any]

_LOWER_TOKEN_LIMITS = (8192, 4096, 1024)
_SKIP_SIGNATURE = {"google": {"thought_signature": "skip_thought_signature_validator"}}


def _with_lower_token_limit(body: Body) -> Body:
    lower = [limit for limit in _LOWER_TOKEN_LIMITS if limit < body.get("max_tokens", 0)]
    return body | {"max_tokens": lower[0]} if lower else body


def _without_encrypted_reasoning(body: Body) -> Body:
    return {name: value for name, value in body.items() if name != "include"}


def _with_empty_reasoning(body: Body) -> Body:
    """DeepSeek wants this field on every turn, but the reasoning of earlier runs is not stored."""
    return _map_assistant_messages(body, lambda message: {"reasoning_content": ""} | message)


def _with_placeholder_signatures(body: Body) -> Body:
    """Gemini wants a signature on each call, and documents this one for calls that another model made."""

    def signed(message: Body) -> Body:
        first, *others = message.get("tool_calls") or [None]
        if not first:
            return message
        return message | {"tool_calls": [{"extra_content": _SKIP_SIGNATURE} | first, *others]}

    return _map_assistant_messages(body, signed)


def _map_assistant_messages(body: Body, change: Callable[[Body], Body]) -> Body:
    if "messages" not in body:
        return body
    messages = [change(each) if each.get("role") == "assistant" else each for each in body["messages"]]
    return body | {"messages": messages}


class _Remedy(NamedTuple):
    complaint: str  # A pattern for the provider's message.
    amend: Callable[[Body], Body]


_REMEDIES = (
    _Remedy(r"max_(completion_)?tokens|output tokens", _with_lower_token_limit),
    _Remedy(r"encrypted.content", _without_encrypted_reasoning),
    _Remedy(r"reasoning_content", _with_empty_reasoning),
    _Remedy(r"thought.signature", _with_placeholder_signatures),
)


class Workarounds:
    """The remedies that one model has needed so far. Later turns get them without another refusal."""

    def __init__(self) -> None:
        self._needed: list[_Remedy] = []

    def ask(self, api: ModelApi, request: ModelRequest, send: Callable[[Body], Any]) -> Turn:
        """`send` posts a body and returns the reply's JSON. Raises ProviderError if no remedy helps."""
        body = api.body_for(request)
        for remedy in self._needed:
            body = remedy.amend(body)
        while True:
            try:
                return api.turn_in(send(body))
            except ProviderError as error:
                remedy_found = _remedy_for(error, body)
                if remedy_found is None:
                    raise
                self._needed.append(remedy_found)
                body = remedy_found.amend(body)


def _remedy_for(error: ProviderError, body: Body) -> _Remedy | None:
    """A remedy must change the request, which also bounds the number of attempts."""
    for remedy in _REMEDIES:
        if error.complains_of(remedy.complaint) and remedy.amend(body) != body:
            return remedy
    return None
