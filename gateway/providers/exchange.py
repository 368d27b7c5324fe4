"""Exports tools in a provider's form, and answers the calls in a turn of its model."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from typing import Any

from executor.batch.turns import run_turn
from executor.call.request import Call
from executor.call.state import CallState
from executor.catalog.declarations import ToolDeclaration
from executor.connections.providers import PROVIDERS
from executor.connections.providers.base import Answer, ModelCall, Provider, StrictMode, refusal_for
from executor.core.config import config
from executor.core.errors import Failure, invalid_input
from executor.limits.result_budget import ResultBudget
from executor.schemas.aliases import IDENTIFIER
from executor.schemas.builders import Schema
from executor.telemetry.tracing import Span
from gateway import code_mode
from gateway.providers.loose_schemas import loosen_schema
from gateway.providers.strict_schemas import NotStrict, StrictSchema, make_strict
from registry.definitions import Definition

# These may depend on whether an argument is left out, and a strict mode may send every argument.
_CONDITIONAL_KEYWORDS = {"anyOf", "oneOf", "not", "if", "allOf", "dependentRequired"}


def provider_named(name: str) -> Provider:
    if name not in PROVIDERS:
        raise invalid_input([{"path": "provider", "message": f"Must be one of {', '.join(PROVIDERS)}."}])
    return PROVIDERS[name]


def export_tools(
    provider_name: str, tools: Sequence[ToolDeclaration], *, strict: bool = False
) -> dict[str, Any]:
    """Returns the value for the SDK's `tools`, with a warning for all that had to be changed or left out."""
    return export_for(provider_named(provider_name), tools, strict=strict)


def export_for(
    provider: Provider, tools: Sequence[ToolDeclaration], *, strict: bool = False
) -> dict[str, Any]:
    warnings = []
    if provider.max_tools and len(tools) > provider.max_tools:
        excess = len(tools) - provider.max_tools
        warnings.append(
            f"{provider.name} takes {provider.max_tools} tools, so {excess} are left out. "
            "Choose with q, tag or toolset."
        )
    if strict and provider.strict_mode is None:
        warnings.append(f"{provider.name} has no strict mode.")
    declarations = []
    used: Counter[str] = Counter()
    legal_name = provider.parameter_name
    for tool in tools[: provider.max_tools]:
        schema, notes = tool.form(legal_name, lambda declared: loosen_schema(declared.parameters, legal_name))
        is_strict = False
        if strict and provider.strict_mode:
            try:
                schema, counts = _strict_schema(tool, schema, provider.strict_mode, used)
                used += counts
                is_strict = True
            except NotStrict as reason:
                notes = [*notes, f"Offered as non-strict, because {reason}."]
        warnings += [f"{tool.name}: {note}" for note in notes]
        declarations.append(provider.declare(tool.name, tool.description, schema, is_strict))
    return {"tools": provider.tools_argument(declarations), "warnings": warnings}


def _strict_schema(
    tool: ToolDeclaration, loose: Schema, mode: StrictMode, used: Counter[str]
) -> StrictSchema:
    """Raises NotStrict. `used` is what earlier tools have used of the limits of one request."""
    if conditions := tool.parameters.keys() & _CONDITIONAL_KEYWORDS:
        raise NotStrict(f"it uses {min(conditions)}")
    converted = make_strict(loose, mode, null_means_omitted=not tool.definition.strict_arguments)
    for counted, limit in mode.limits_per_request.items():
        if used[counted] + converted.counts[counted] > limit:
            raise NotStrict(f"one request may have no more {counted}")
    return converted


def export_warnings(name: str, definition: Definition) -> list[str]:
    """Returns what a tool's author should know about its export, under the narrowest rule for names."""
    return loosen_schema(ToolDeclaration(name, definition).parameters, IDENTIFIER).warnings


def answer_for(call: ModelCall, reply: CallState) -> Answer:
    if reply.program:
        return code_mode.answer_for_program(call, reply)
    if reply.failure:
        return refusal_for(call, reply.failure)
    return Answer(call, True, reply.result, reply.outcome.attachments)


def make_calls(template: Call, asked: Sequence[ModelCall], *, in_code_mode: bool = False) -> list[CallState]:
    """Runs a model's calls. `template` holds what they have in common, such as the caller."""
    return run_turn(
        [
            dataclasses.replace(
                template,
                tool=call.name,
                arguments=call.arguments,
                refusal=Failure("invalid_input", call.reason_not_to_run) if call.reason_not_to_run else None,
                takes_aliases=True,
                is_program=in_code_mode and call.name == code_mode.RUN.name,
            )
            for call in asked
        ]
    )


def too_many_calls(call: ModelCall) -> Answer:
    return refusal_for(
        call, Failure("too_large", f"Not run: one turn may make at most {config.max_batch_calls} calls.")
    )


def answer_turn(provider_name: str, message: Any, template: Call) -> dict[str, Any]:
    """Runs the calls in a model's message, and returns the messages to send to it next, with any attachments."""
    provider = provider_named(provider_name)
    asked = provider.calls_in(message)
    made = asked[: config.max_batch_calls]
    excess = asked[config.max_batch_calls :]
    template.result_budget = ResultBudget()
    with Span("tool-calls", template.trace, "SERVER") as span:
        template.trace = span.trace
        replies = make_calls(template, made)
    answers = [*map(answer_for, made, replies), *map(too_many_calls, excess)]
    # The messages hold only what a model can read, but the application may want any of the files.
    files = [
        file.document() | {"call": position, "index": index}
        for position, answer in enumerate(answers)
        if answer.attachments
        for index, file in enumerate(answer.attachments.files)
    ]
    return {"messages": provider.messages_for(answers)} | ({"attachments": files} if files else {})
