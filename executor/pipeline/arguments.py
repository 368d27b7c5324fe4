"""From what a caller sent to arguments that the tool's schema accepts."""

from collections.abc import Sequence
from typing import Any

from executor.call.request import Call
from executor.call.state import Arguments
from executor.catalog.compiled import CompiledVersion
from executor.core.errors import Detail, invalid_input, printable
from executor.schemas.aliases import with_real_names
from executor.schemas.budget import TooCostly
from executor.schemas.extras import drop_extras
from executor.schemas.messages import explain
from executor.schemas.outline import Outline
from executor.schemas.problems import Problem
from executor.schemas.repair import parse_arguments, repair
from executor.schemas.values import check_json_value

# What a parameter can be bound to, with advice for a call that lacks it. Every call has the last two.
BIND_SOURCES = {
    "user_id": "Name the end user with the Toolcrib-User header, or user_id in the body.",
    "session_id": "Name the conversation with the Toolcrib-Session header, or session_id in the body.",
    "caller": "",
    "request_id": "",
}


def prepare_arguments(
    call: Call, request_id: str, version: CompiledVersion, arguments: Arguments, ignored: Sequence[str] = ()
) -> None:
    """Parses, binds, repairs and validates. After a refusal, `arguments` holds as much as could be done.

    `ignored` are the names that the caller's toolset drops, unless the tool has such a parameter.
    """
    arguments.repairs += call.repairs
    definition, validator = version.definition, version.parameters
    values = dict(parse_arguments(call.arguments, definition.strict_arguments, arguments.repairs))
    arguments.values = values
    if aliases := version.aliases_for(call.takes_aliases):
        sent = values
        values = arguments.values = with_real_names(sent, aliases)
        if len(values) < len(sent):
            raise invalid_input(_repeated_parameters(sent, aliases))
    if ignored:
        extras = [name for name in ignored if name not in (version.plan.accepts or ())]
        arguments.repairs += drop_extras(values, extras, validator.outline)

    size = check_json_value(values)
    bind_details = _bind(values, definition.bind, call, request_id) if definition.bind else []
    problems = validator.problems(values, size)
    if problems and not definition.strict_arguments:
        problems = repair(values, problems, validator, arguments.repairs)
        size = check_json_value(values)
    if size.has_whole_floats and not problems:
        try:
            values = arguments.values = validator.with_integers(values, size)
        except TooCostly:
            problems = [Problem((), "tooCostly", {}, None)]
    # A schema may allow names that the code behind it does not take.
    if (accepted := version.plan.accepts) is not None:
        problems += [Problem((name,), "unknown", {}, None) for name in values if name not in accepted]

    if bind_details or problems:
        already_reported = {detail["path"] for detail in bind_details}
        problems = [
            problem for problem in problems if not problem.path or problem.path[0] not in already_reported
        ]
        outline = Outline.of(definition.public_parameters) if definition.bind else validator.outline
        raise invalid_input(bind_details + explain(problems, outline, version.has_secrets))
    arguments.are_valid = True


def _repeated_parameters(sent: dict[str, Any], aliases: dict[str, str]) -> list[Detail]:
    spellings: dict[str, list[str]] = {}
    for name in sent:
        spellings.setdefault(aliases.get(name, name), []).append(name)
    return [
        {
            "path": printable(name, 200),
            "message": f"Given more than once, as {printable(' and '.join(names), 400)}. Send only one of them.",
        }
        for name, names in spellings.items()
        if len(names) > 1
    ]


def _bind(values: dict[str, Any], bindings: dict[str, str], call: Call, request_id: str) -> list[Detail]:
    """Fills in the bound parameters, and returns what is wrong with any of them."""
    sources = {
        "user_id": call.user_id,
        "session_id": call.session_id,
        "caller": call.identity.name,
        "request_id": request_id,
    }
    details = []
    for name, source in bindings.items():
        if name in values:
            details.append({"path": name, "message": "This is filled in for you. Leave it out."})
        elif sources[source] is None:
            details.append({"path": name, "message": f"This call has no {source}. {BIND_SOURCES[source]}"})
        else:
            values[name] = sources[source]
    return details
