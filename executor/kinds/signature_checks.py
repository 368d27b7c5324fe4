"""Checks a definition against the signature of its function, for both stored code and function tools."""

from dataclasses import dataclass, field
from typing import Any

from executor.core.errors import Detail, mistake, printable
from executor.kinds.base import Derived, Findings, Submission
from executor.schemas.aliases import with_real_names
from executor.schemas.check import schema_mistakes
from executor.schemas.outline import Outline
from registry.definitions import Effect, Plan, Schema


@dataclass(frozen=True)
class Signature:
    """What inspecting a tool's function revealed."""

    description: str
    parameters: Schema
    context_parameters: list[str]
    options: dict[str, Any]  # These are the arguments of its @tool decorator.
    streams: bool
    line: int | None = None  # Stored code has the function on this line.
    unsupported: dict[str, str] = field(default_factory=dict)  # Says why a parameter can have no schema.
    aliases: dict[str, str] = field(default_factory=dict)  # Maps a parameter's other names to the schema's.


def check_signature(
    signature: Signature, submission: Submission, path: str, *, default_effect: Effect
) -> Findings:
    """Mistakes in the function itself are reported under `path`."""
    mistakes = []
    for flaw in schema_mistakes(signature.parameters, "parameters"):
        message = f"The annotations give a schema that cannot be used. {flaw['path']}: {flaw['message']}"
        mistakes.append(mistake(path, message, signature.line))
    if signature.options.get("effect") not in (None, "read", "write"):
        mistakes.append(mistake(path, 'The effect in @tool must be "read" or "write".', signature.line))
    annotated, aliases = signature.parameters, signature.aliases
    if submission.parameters is not None and not mistakes:
        annotated, aliases = _named_as_in(submission.parameters, signature)
        mistakes += _disagreements(submission.parameters, annotated)
    if signature.context_parameters and submission.cache and submission.cache.scope == "shared":
        message = "Code that takes a Context can tell callers apart. Use caller."
        mistakes.append(mistake("cache.scope", message))

    derived = Derived(
        description=str(signature.options.get("description") or signature.description),
        parameters=signature.parameters,
        effect=signature.options.get("effect") or default_effect,
    )
    # A schema written by hand may allow names that the function does not take.
    accepts = None
    if submission.parameters is not None and signature.parameters["additionalProperties"] is False:
        accepts = list(annotated["properties"])
    plan = Plan(
        accepts=accepts,
        aliases=aliases,
        defaults=Outline.of(annotated).defaults if submission.parameters is not None else {},
        context_parameters=signature.context_parameters,
        streams=signature.streams,
    )
    return Findings(mistakes, derived, plan)


def _named_as_in(written: Schema, signature: Signature) -> tuple[Schema, dict[str, str]]:
    """The signature's schema and aliases, with each parameter under the name that a written schema chose for it."""
    declared = set(Outline.of(written).all("properties"))
    chosen = {shown: alias for alias, shown in signature.aliases.items() if alias in declared}
    annotated = signature.parameters | {
        "properties": with_real_names(signature.parameters["properties"], chosen),
        "required": [chosen.get(name, name) for name in signature.parameters.get("required", ())],
    }
    aliases = {alias: chosen.get(shown, shown) for alias, shown in signature.aliases.items()} | chosen
    return annotated, {alias: name for alias, name in aliases.items() if alias != name}


def _disagreements(written: Schema, annotated: Schema) -> list[Detail]:
    """Where a schema written by hand would let through a call that the function cannot take."""
    written_outline, annotated_outline = Outline.of(written), Outline.of(annotated)
    mistakes = []
    for name in dict.fromkeys(written_outline.all("properties")):
        path = f"parameters.properties.{printable(name, 100)}"
        written_types = set(written_outline.child(name).all("type"))
        annotated_types = set(annotated_outline.child(name).all("type"))
        if name not in annotated["properties"] and annotated["additionalProperties"] is False:
            message = "The function has no such parameter. Add it there, or remove it here."
            mistakes.append(mistake(path, message))
        elif annotated_types and not written_types <= _with_subtypes(annotated_types):
            message = (
                f"This says {' or '.join(sorted(written_types))}, "
                f"but the function's annotation says {' or '.join(sorted(annotated_types))}."
            )
            mistakes.append(mistake(path, message))
    for name in annotated.get("required", ()):
        if name not in written_outline.all("required"):
            message = f"The function needs {name}. List it here, or give it a default there."
            mistakes.append(mistake("parameters.required", message))
    return mistakes


def _with_subtypes(types: set[str]) -> set[str]:
    """Every integer is also a number."""
    return types | {"integer"} if "number" in types else types
