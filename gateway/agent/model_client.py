"""One turn from a model, whichever SDK reaches it.

A transcript is a list of entries: {"user": text}, {"assistant": text, "calls": [...]} and {"answers": [...]}.
Within a run an assistant's entry also has "native": its turn as the provider sent it, reasoning included.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from executor.catalog.declarations import ToolDeclaration
from executor.connections.open_connection import OpenConnection
from executor.connections.providers import PROVIDERS
from executor.connections.providers.anthropic import UNFINISHED
from executor.connections.providers.base import Answer, ModelCall
from executor.core.deadline import Deadline
from executor.core.errors import Failure, printable
from executor.telemetry import tracing
from gateway.providers.exchange import export_tools
from registry import jsontext

Entry = dict[str, Any]

_SECONDS_FOR_A_TURN = 300
_MOST_ANSWER_TOKENS = 8192


@dataclass
class Turn:
    text: str
    calls: list[ModelCall]
    native: list[Any]
    input_tokens: int
    output_tokens: int
    cut_off: bool


@dataclass
class Question:
    connection: OpenConnection
    system: str
    messages: list[Any]
    tools: list[Any]
    choice: str  # auto, required or none
    options: dict[str, Any]  # For the SDK's client.


def _openai(question: Question) -> Any:
    import openai

    fields, options = question.connection.fields, dict(question.options)
    if fields.get("api_version"):
        return openai.AzureOpenAI(
            azure_endpoint=options.pop("base_url"), api_version=fields["api_version"], **options
        )
    return openai.OpenAI(**options)


def _openai_tools(question: Question) -> dict[str, Any]:
    return (
        {"tools": question.tools, "tool_choice": question.choice}
        if question.tools and question.choice != "none"
        else {}
    )


def _ask_chat(question: Question) -> Turn:
    messages = [{"role": "system", "content": question.system}, *question.messages]
    create = _openai(question).chat.completions.create
    reply = create(
        model=question.connection.fields["model"], messages=messages, **_openai_tools(question)
    ).to_dict(warnings=False)
    message, usage = reply["choices"][0]["message"], reply.get("usage") or {}
    calls, text = (
        PROVIDERS["openai-chat"].calls_in(message),
        message.get("content") or message.get("refusal") or "",
    )
    native = {"role": "assistant", "content": message.get("content")} | (
        {"tool_calls": message["tool_calls"]} if calls else {}
    )
    cut_off = reply["choices"][0].get("finish_reason") in ("length", "content_filter")
    return Turn(
        text, calls, [native], usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0, cut_off
    )


def _ask_responses(question: Question) -> Turn:
    stateless = {"store": False, "include": ["reasoning.encrypted_content"]}
    response = _openai(question).responses.create(
        model=question.connection.fields["model"],
        instructions=question.system,
        input=question.messages,
        **stateless,
        **_openai_tools(question),
    )
    reply = response.to_dict(warnings=False)
    if reply.get("status") == "failed":
        raise Failure("upstream_error", f"It says: {reply.get('error')}")
    calls, usage = PROVIDERS["openai-responses"].calls_in(reply["output"]), reply.get("usage") or {}
    return Turn(
        response.output_text,
        calls,
        reply["output"],
        usage.get("input_tokens") or 0,
        usage.get("output_tokens") or 0,
        reply.get("status") == "incomplete",
    )


def _ask_anthropic(question: Question) -> Turn:
    import anthropic

    # The tools stay declared even for a plain answer, because earlier turns mention them.
    tools: dict[str, Any] = {
        "tools": question.tools,
        "tool_choice": {"type": question.choice.replace("required", "any")},
    }
    reply = (
        anthropic.Anthropic(**question.options)
        .messages.create(
            model=question.connection.fields["model"],
            max_tokens=_MOST_ANSWER_TOKENS,
            system=question.system,
            messages=question.messages,
            **(tools if question.tools else {}),
        )
        .to_dict(warnings=False)
    )
    text = "".join(block["text"] for block in reply["content"] if block["type"] == "text")
    calls, usage = PROVIDERS["anthropic"].calls_in(reply), reply.get("usage") or {}
    native = [{"role": "assistant", "content": reply["content"]}]
    cut_off = reply.get("stop_reason") in UNFINISHED
    return Turn(text, calls, native, usage.get("input_tokens") or 0, usage.get("output_tokens") or 0, cut_off)


def _retell_chat(text: str, calls: list[ModelCall]) -> list[Any]:
    listed = [
        {
            "id": c.id,
            "type": "function",
            "function": {"name": c.name, "arguments": jsontext.dumps(c.arguments)},
        }
        for c in calls
    ]
    return [{"role": "assistant", "content": text or None} | ({"tool_calls": listed} if calls else {})]


def _retell_responses(text: str, calls: list[ModelCall]) -> list[Any]:
    listed = [
        {"type": "function_call", "call_id": c.id, "name": c.name, "arguments": jsontext.dumps(c.arguments)}
        for c in calls
    ]
    return [{"role": "assistant", "content": text}] * bool(text) + listed


def _retell_anthropic(text: str, calls: list[ModelCall]) -> list[Any]:
    listed = [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in calls]
    return [{"role": "assistant", "content": [{"type": "text", "text": text}] * bool(text) + listed}]


# For each API: how to ask it, and how to retell a stored turn to it.
_ADAPTERS: dict[str, tuple[Callable[[Question], Turn], Callable[[str, list[ModelCall]], list[Any]]]] = {
    "openai-chat": (_ask_chat, _retell_chat),
    "openai-responses": (_ask_responses, _retell_responses),
    "anthropic": (_ask_anthropic, _retell_anthropic),
}


def _messages(api: str, transcript: list[Entry]) -> list[Any]:
    messages: list[Any] = []
    for entry in transcript:
        if "user" in entry:
            messages.append({"role": "user", "content": entry["user"]})
        elif "assistant" in entry:
            messages += entry.get("native") or _ADAPTERS[api][1](
                entry["assistant"], [ModelCall(*call) for call in entry["calls"]]
            )
        else:
            answers = [
                Answer(ModelCall(a["id"], a["tool"], None), a["ok"], a["value"]) for a in entry["answers"]
            ]
            messages += PROVIDERS[api].messages_for(answers)
    return messages


def ask(
    connection: OpenConnection,
    system: str,
    transcript: list[Entry],
    offers: list[ToolDeclaration],
    choice: str,
    within: Deadline | None = None,
) -> Turn:
    from gateway.agent.transport import client_for

    api = connection.fields["provider"].replace("gemini", "openai-chat")  # Gemini serves that API too.
    # A key is always given, or the SDK would send the server's own from its environment.
    options = {
        "base_url": connection.fields["url"],
        "api_key": connection.fields["api_key"] or "none",
        "timeout": _SECONDS_FOR_A_TURN,
    }
    with client_for(connection, Deadline(_SECONDS_FOR_A_TURN, within)) as client:
        tools = export_tools(api, offers)["tools"]
        question = Question(
            connection, system, _messages(api, transcript), tools, choice, options | {"http_client": client}
        )
        model, provider = connection.fields["model"], connection.fields["provider"].partition("-")[0]
        with tracing.Span(f"chat {model}", tracing.current(), "CLIENT") as span:
            span.set_attributes(
                {
                    "gen_ai.operation.name": "chat",
                    "gen_ai.provider.name": provider,
                    "gen_ai.request.model": model,
                }
            )
            try:
                turn = _ADAPTERS[api][0](question)
            except Exception as error:  # The SDKs' own, or whatever a reply of the wrong shape sets off.
                raise _provider_failure(connection, error) from None
            span.set_attributes(
                {
                    "gen_ai.usage.input_tokens": turn.input_tokens,
                    "gen_ai.usage.output_tokens": turn.output_tokens,
                }
            )
    turn.text, turn.native = connection.scrubber.text(_whole(str(turn.text))), _whole(turn.native)
    turn.calls = [call._replace(id=_whole(call.id), name=_whole(call.name)) for call in turn.calls]
    return turn


def _whole(value: Any) -> Any:
    """Half of a surrogate pair could be neither stored nor sent back."""
    return json.loads(json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace"))


def _provider_failure(connection: OpenConnection, error: Exception) -> Failure:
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
        problem, retry = f"sent a reply that is not in the form of {connection.fields['provider']}.", False
    message = printable(connection.scrubber.text(f"The model's provider ({connection.name}) {problem}"), 700)
    return Failure("upstream_error", message, retry=retry, started=True)
