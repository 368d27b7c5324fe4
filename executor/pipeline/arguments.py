"""From what a caller sent to arguments that the tool's schema accepts."""

from executor.call.state import Call, CallState
from executor.catalog.compiled import CompiledVersion
from executor.core.errors import Detail, invalid_input
from executor.schemas.messages import explain
from executor.schemas.outline import Outline
from executor.schemas.repair import parse_arguments, repair
from executor.schemas.validator import Problem
from executor.schemas.values import check_json_value

BIND_SOURCES = {
    "user_id": "Name the end user with the Toolcrib-User header, or user_id in the body.",
    "session_id": "Name the conversation with the Toolcrib-Session header, or session_id in the body.",
    "caller": "",
    "request_id": "",
}


def prepare_arguments(reply: CallState, version: CompiledVersion) -> None:
    definition, validator = version.definition, version.parameters
    strict = definition.strict_arguments
    arguments = reply.arguments = dict(parse_arguments(reply.call.arguments, strict, reply.repairs))
    if reply.call.takes_aliases and version.names_by_alias:
        arguments = reply.arguments = {
            version.names_by_alias.get(name, name): value for name, value in arguments.items()
        }
    size = check_json_value(arguments)
    details = _bind(reply, definition.bind) if definition.bind else []
    problems = validator.problems(arguments, size)
    if problems and not strict:
        problems = repair(arguments, problems, validator, reply.repairs)
    # A schema may be open to names that the code behind it is not.
    if (accepted := version.plan.accepts) is not None:
        problems += [Problem((name,), "unknown", {}, None) for name in arguments if name not in accepted]
    if details or problems:
        told = {detail["path"] for detail in details}
        problems = [problem for problem in problems if not problem.path or problem.path[0] not in told]
        outline = Outline.of(definition.public_parameters) if definition.bind else validator.outline
        raise invalid_input(details + explain(problems, outline, version.has_secrets))
    reply.arguments_checked = True


def _bind(reply: CallState, bindings: dict[str, str]) -> list[Detail]:
    assert reply.arguments is not None
    details = []
    for name, source in bindings.items():
        value = _context_value(reply.call, source, reply.request_id)
        if name in reply.arguments:
            details.append({"path": name, "message": "This is filled in for you. Leave it out."})
        elif value is None:
            details.append({"path": name, "message": f"This call has no {source}. {BIND_SOURCES[source]}"})
        else:
            reply.arguments[name] = value
    return details


def _context_value(call: Call, source: str, request_id: str) -> str | None:
    values = {"user_id": call.user_id, "session_id": call.session_id, "caller": call.identity.name}
    return values.get(source, request_id)
