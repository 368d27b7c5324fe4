"""One OpenAPI operation as the definition of an HTTP tool."""

import re
from typing import Any

from administration.import_export.openapi_schemas import Inexpressible, SchemaConverter, resolved
from executor.connections.encoding import STYLES
from executor.connections.http import RESERVED_HEADERS
from executor.schemas.aliases import identifier_for

# The connection and the body decide these, as OpenAPI itself says.
_IGNORED_HEADERS = RESERVED_HEADERS | {"accept", "content-type", "authorization"}
_PLAIN_OBJECT = {
    "type",
    "properties",
    "required",
    "description",
    "title",
    "example",
    "examples",
    "xml",
    "additionalProperties",
}
_FORM = "application/x-www-form-urlencoded"


class _Tool:
    def __init__(self, document: dict[str, Any], method: str, path: str) -> None:
        self.document = document
        self.spec: dict[str, Any] = {"method": method, "path": path}
        self.properties: dict[str, Any] = {}
        self.required: list[str] = []
        self.places: dict[str, dict[str, Any]] = {}

    def add(self, name: str, schema: Any, required: bool, place: dict[str, Any] | None) -> str:
        """Under a name that every model provider accepts, and that no other parameter has."""
        alias = identifier_for(name, self.properties)
        self.properties[alias] = schema
        self.required += [alias] if required else []
        if place:
            self.places[alias] = place | (
                {"name": name} if alias != name and place["in"] != "whole_body" else {}
            )
        return alias

    def add_parameter(self, parameter: dict[str, Any]) -> str | None:
        name, where, style = parameter["name"], parameter["in"], parameter.get("style")
        if where == "cookie" and parameter.get("required"):
            raise Inexpressible(f"It needs the cookie {name}.")
        if where == "cookie" or (where == "header" and name.lower() in _IGNORED_HEADERS):
            return None
        if style not in (None, *(STYLES if where == "query" else ["simple"])):
            raise Inexpressible(f"Its parameter {name} has the style {style}.")
        content = next(iter(parameter.get("content", {}).values()), None)
        schema = (content or parameter).get("schema", {})
        if isinstance(schema, dict) and parameter.get("description"):
            schema = schema | {"description": parameter["description"]}
        place: dict[str, Any] = {"in": where}
        if where == "query":
            place |= {"style": "json"} if content else _style(parameter, resolved(self.document, schema))
        return self.add(
            name,
            schema,
            where == "path" or bool(parameter.get("required")),
            None if where == "path" else place,
        )

    def add_body(self, body: dict[str, Any]) -> None:
        content = {
            media.partition(";")[0].strip().lower(): item or {}
            for media, item in body.get("content", {}).items()
        }
        media = next((media for media in content if re.search(r"[/+]json$|^\*/\*$", media)), _FORM)
        if media not in content:
            if body.get("required") or self.spec["method"] in ("POST", "PUT", "PATCH"):
                raise Inexpressible(
                    f"Its body is {' or '.join(content) or 'of no type'}; only JSON and forms can be sent."
                )
            return
        self.spec["body"] = "form" if media == _FORM else "json"
        if media.endswith("+json") and "*" not in media:
            self.spec["headers"] = {"Content-Type": media}
        schema = content[media].get("schema", {})
        shape = resolved(self.document, schema)
        if isinstance(shape, dict) and self.can_spread(shape, bool(body.get("required"))):
            shape = SchemaConverter(self.document).writable(shape)
            for name, item in shape["properties"].items():
                styled = (
                    _style(content[media].get("encoding", {}).get(name, {}), None) if media == _FORM else {}
                )
                self.add(name, item, name in shape.get("required", ()), {"in": "body"} | styled)
        else:
            described = (
                {"description": body["description"]}
                if body.get("description") and isinstance(schema, dict)
                else {}
            )
            self.add(
                "body",
                schema | described if described else schema,
                bool(body.get("required")),
                {"in": "whole_body"},
            )

    def can_spread(self, shape: dict[str, Any], required: bool) -> bool:
        """Whether the body's properties can stand beside the parameters, where a model finds them most easily."""
        keywords = {keyword for keyword in shape if not keyword.startswith("x-")}
        properties, needed = shape.get("properties"), shape.get("required", [])
        return bool(
            properties
            and keywords <= _PLAIN_OBJECT
            and not shape.get("additionalProperties")
            and self.properties.keys().isdisjoint(properties)
            and set(needed) <= properties.keys()
            and (required or not needed or self.spec["method"] != "DELETE")
        )


def _style(parameter: dict[str, Any], schema: Any) -> dict[str, Any]:
    given: dict[str, Any] = {name: parameter[name] for name in ("style", "explode") if name in parameter}
    is_object = isinstance(schema, dict) and schema.get("type") == "object"
    return {"style": "form"} | given if is_object or "explode" in given else given


def definition_of(
    document: dict[str, Any], method: str, path: str, item: dict[str, Any], prefix: str
) -> dict[str, Any]:
    """`item` is the path's entry. `prefix` goes before the path."""
    operation, tool = item[method.lower()], _Tool(document, method, path)
    if (operation.get("servers") or item.get("servers")) not in (None, [], document.get("servers")):
        raise Inexpressible("It has servers of its own, but every tool goes to the connection's address.")
    listed = [
        resolved(document, each) for each in (*item.get("parameters", ()), *operation.get("parameters", ()))
    ]
    parameters = {(parameter["in"], parameter["name"]): parameter for parameter in listed}
    aliases = {}
    for name in dict.fromkeys(re.findall(r"\{([^{}/]+)\}", path)):
        declared = parameters.get(("path", name), {"in": "path", "name": name, "schema": {"type": "string"}})
        aliases[name] = tool.add_parameter(declared)
    for (where, _), parameter in parameters.items():
        if where != "path":
            tool.add_parameter(parameter)
    tool.spec |= {
        "path": prefix + re.sub(r"\{([^{}/]+)\}", lambda found: f"{{{aliases[found[1]]}}}", path),
        "body": "none",
    }
    if "requestBody" in operation:
        tool.add_body(resolved(document, operation["requestBody"]))

    usual = {"in": "query" if tool.spec["body"] == "none" else "body"}
    if places := {alias: place for alias, place in tool.places.items() if place != usual}:
        tool.spec["arguments"] = places
    schema = {
        "type": "object",
        "properties": tool.properties,
        "required": tool.required,
        "additionalProperties": False,
    }
    texts = dict.fromkeys(
        str(text).strip() for name in ("summary", "description") if (text := operation.get(name))
    )
    return {
        "kind": "http",
        "description": "\n\n".join(texts).strip()[:20_000] or f"{method} {path}",
        "spec": tool.spec,
        "parameters": SchemaConverter(document).self_contained(schema),
    }
