"""Tools out to a provider, and its model's calls back in."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import Any

from executor.batch.turns import run_turn
from executor.call.request import Call
from executor.call.state import CallState
from executor.catalog.declarations import ToolDeclaration
from executor.connections.providers import PROVIDERS
from executor.connections.providers.base import Answer, ModelCall, Provider, refusal_for
from executor.core.config import config
from executor.core.errors import Failure, invalid_input
from executor.telemetry.tracing import Span
from gateway.providers.loose_schemas import adapted
from gateway.providers.strict_schemas import PER_REQUEST, NotStrict, strictened
from registry.definitions import Definition


def provider_named(name: str) -> Provider:
    if name not in PROVIDERS:
        raise invalid_input([{"path": "provider", "message": f"Must be one of {', '.join(PROVIDERS)}."}])
    return PROVIDERS[name]


def export_tools(
    provider_name: str, offers: Sequence[ToolDeclaration], *, strict: bool = False
) -> dict[str, Any]:
    provider, declarations, warnings = provider_named(provider_name), [], []
    if provider.MOST_TOOLS and len(offers) > provider.MOST_TOOLS:
        most = provider.MOST_TOOLS
        warnings.append(
            f"{provider_name} takes {most} tools, so {len(offers) - most} are left out. Choose with q or tag."
        )
    if strict and provider.STRICT is None:
        warnings.append(f"{provider_name} has no strict mode.")
    used: Counter[str] = Counter()
    for offer in offers[: provider.MOST_TOOLS]:
        schema, notes = offer.form(
            provider.PARAMETER_NAME, lambda each: adapted(each.parameters, provider.PARAMETER_NAME)
        )
        is_strict = False
        if strict and provider.STRICT:
            try:
                if unfit := offer.parameters.keys() & {
                    "anyOf",
                    "oneOf",
                    "not",
                    "if",
                    "allOf",
                    "dependentRequired",
                }:
                    raise NotStrict(
                        f"it uses {min(unfit)}"
                    )  # Which may depend on an argument's being left out.
                tight, counts = strictened(schema, provider.STRICT, not offer.definition.strict_arguments)
                if over := [
                    name
                    for name, most in PER_REQUEST[provider.STRICT].items()
                    if (used + counts)[name] > most
                ]:
                    raise NotStrict(f"one request may have no more {over[0]}")
                schema, is_strict, used = tight, True, used + counts
            except NotStrict as reason:
                notes = [*notes, f"Offered as non-strict, because {reason}."]
        warnings += [f"{offer.name}: {note}" for note in notes]
        declarations.append(provider.declare(offer.name, offer.description, schema, is_strict))
    return {"tools": provider.bundle(declarations), "warnings": warnings}


def export_warnings(name: str, definition: Definition) -> list[str]:
    """What its author should know about a tool. Gemini's rule for names is the narrowest."""
    return adapted(ToolDeclaration(name, definition).parameters, PROVIDERS["gemini"].PARAMETER_NAME)[1]


def answer_for(call: ModelCall, reply: CallState) -> Answer:
    return refusal_for(call, reply.failure) if reply.failure else Answer(call, True, reply.result)


def make_calls(template: Call, asked: Sequence[ModelCall]) -> list[CallState]:
    return run_turn(
        [
            dataclasses.replace(
                template,
                tool=call.name,
                arguments=call.arguments,
                refusal=Failure("invalid_input", call.flaw) if call.flaw else None,
                takes_aliases=True,
            )
            for call in asked
        ]
    )


def too_many_calls(call: ModelCall) -> Answer:
    return refusal_for(
        call, Failure("too_large", f"Not run: one turn may make at most {config.max_batch_calls} calls.")
    )


def answer_turn(provider_name: str, message: Any, template: Call) -> list[dict[str, Any]]:
    provider = provider_named(provider_name)
    asked = provider.calls_in(message)
    made, excess = asked[: config.max_batch_calls], asked[config.max_batch_calls :]
    with Span("tool-calls", template.trace, "SERVER") as span:
        template.trace = span.trace
        replies = make_calls(template, made)
    return provider.messages_for([*map(answer_for, made, replies), *map(too_many_calls, excess)])
