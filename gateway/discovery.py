"""Two tools that stand in for all the others, where there are too many for a model's context."""

from typing import Any

from executor.catalog.declarations import ToolDeclaration
from executor.catalog.lookup import Catalog
from executor.catalog.search import search
from executor.core.errors import invalid_input
from executor.schemas.messages import explain
from executor.schemas.repair import parse_arguments, repair
from executor.schemas.validator import Validator
from executor.schemas.values import check_json_value
from registry.definitions import Definition, Effect
from registry.identity import Identity


def _offer(
    name: str, effect: Effect, description: str, required: str, /, **properties: Any
) -> ToolDeclaration:
    parameters = {
        "type": "object",
        "properties": properties,
        "required": [required],
        "additionalProperties": False,
    }
    return ToolDeclaration(name, Definition(description, parameters, effect))


SEARCH = _offer(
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
CALL = _offer(
    "call_tool",
    "write",
    "Call a tool that search_tools found, and return its result. An error says how to mend the call.",
    "name",
    name={"type": "string", "description": "The tool's name."},
    arguments={"type": ["object", "string"], "description": "Its arguments, as its schema describes."},
)


def arguments_for(offer: ToolDeclaration, sent: Any) -> dict[str, Any]:
    """Repaired and checked as any tool's are."""
    validator, arguments = (
        offer.form(Validator, lambda each: Validator(each.parameters)),
        parse_arguments(sent, False, []),
    )
    if problems := repair(
        arguments, validator.problems(arguments, check_json_value(arguments)), validator, []
    ):
        raise invalid_input(explain(problems, validator.outline))
    return arguments


def find_tools(catalog: Catalog, identity: Identity, sent: Any) -> list[ToolDeclaration]:
    arguments = arguments_for(SEARCH, sent)
    return search(catalog, identity, arguments["query"], int(arguments.get("limit", 5)))
