"""The tools search_tools and call_tool, which replace a list of tools that is too long for a model's context."""

from collections.abc import Sequence
from typing import Any

from executor.catalog.declarations import ToolDeclaration
from executor.catalog.lookup import Catalog
from executor.catalog.search import search
from executor.core.errors import Detail, invalid_input
from executor.schemas.extras import drop_extras
from executor.schemas.messages import explain
from executor.schemas.repair import parse_arguments, repair
from executor.schemas.validator import Validator
from executor.schemas.values import check_json_value
from registry.definitions import Definition, Effect
from registry.identity import Identity


def _declaration(
    name: str, effect: Effect, description: str, required: str, /, **properties: Any
) -> ToolDeclaration:
    parameters = {
        "type": "object",
        "properties": properties,
        "required": [required],
        "additionalProperties": False,
    }
    return ToolDeclaration(name, Definition(description, parameters, effect))


SEARCH = _declaration(
    "search_tools",
    "read",
    "Find tools for a task. Returns the best matches, each with its description and the schema of its arguments.",
    "query",
    query={"type": "string", "description": "What you want to do, in a few words."},
    limit={
        "type": "integer",
        "minimum": 1,
        "maximum": 25,
        "default": 5,
        "description": "How many to return.",
    },
)
CALL = _declaration(
    "call_tool",
    "write",
    "Call a tool that search_tools found, and return its result. An error says how to mend the call.",
    "name",
    name={"type": "string", "description": "The tool's name."},
    arguments={"type": ["object", "string"], "description": "Its arguments, as its schema describes."},
)


def arguments_for(
    declaration: ToolDeclaration, sent: Any, ignored: Sequence[str], dropped: list[Detail]
) -> dict[str, Any]:
    """Parses, repairs and validates the arguments of one of these two tools, as the pipeline does for others.

    Those that the caller's toolset has `ignored` are left out, and noted in `dropped`.
    """
    validator = declaration.form(Validator, lambda tool: Validator(tool.parameters))
    arguments = dict(parse_arguments(sent, False, []))
    dropped += drop_extras(arguments, ignored, validator.outline)
    problems = validator.problems(arguments, check_json_value(arguments))
    if remaining := repair(arguments, problems, validator, []):
        raise invalid_input(explain(remaining, validator.outline))
    return arguments


def find_tools(catalog: Catalog, identity: Identity, sent: Any) -> list[ToolDeclaration]:
    """Runs search_tools with the arguments that a model sent."""
    arguments = arguments_for(SEARCH, sent, catalog.toolset_options(identity).ignore_arguments, [])
    return search(catalog, identity, arguments["query"], int(arguments.get("limit", 5)))
