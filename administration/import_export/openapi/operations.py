"""Converts one OpenAPI operation into the definition of an HTTP tool."""

import re
from typing import Any

from administration.import_export.openapi.schemas import (
    DocumentSchemas,
    SchemaConverter,
    UnsupportedOperation,
    resolved,
)
from executor.connections.encoding import STYLES
from executor.connections.http import RESERVED_HEADERS
from executor.schemas.aliases import identifier_for

# The connection and the body decide these headers, so parameters with their names are left out.
_IGNORED_HEADERS = RESERVED_HEADERS | {"accept", "content-type", "authorization"}
_PLAIN_OBJECT_KEYWORDS = {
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
_JSON_MEDIA_TYPE = re.compile(r"[/+]json$|^\*/\*$")
_PATH_PLACEHOLDER = re.compile(r"\{([^{}/]+)\}")


class _DefinitionBuilder:
    """Collects an operation's parameters and body as the parameters and the spec of one tool."""

    def __init__(self, schemas: DocumentSchemas, method: str, path: str) -> None:
        self.schemas = schemas
        self.document = schemas.document
        self.spec: dict[str, Any] = {"method": method, "path": path, "body": "none"}
        self.properties: dict[str, Any] = {}
        self.required: list[str] = []
        self.placements: dict[str, dict[str, Any]] = {}  # Where each argument goes in the request.

    def add_property(
        self, name: str, schema: Any, *, required: bool, placement: dict[str, Any] | None
    ) -> str:
        """Add a parameter to the tool, and return its alias: a unique name that every provider accepts."""
        alias = identifier_for(name, self.properties)
        self.properties[alias] = schema
        if required:
            self.required.append(alias)
        if placement:
            if alias != name and placement["in"] != "whole_body":
                placement = placement | {"name": name}
            self.placements[alias] = placement
        return alias

    def add_parameter(self, parameter: dict[str, Any]) -> str | None:
        """Add an OpenAPI parameter and return its alias, or return None if it is left out."""
        name = parameter["name"]
        location = parameter["in"]
        style = parameter.get("style")
        if location == "cookie" and parameter.get("required"):
            raise UnsupportedOperation(f"It needs the cookie {name}.")
        if location == "cookie" or (location == "header" and name.lower() in _IGNORED_HEADERS):
            return None
        supported_styles = list(STYLES) if location == "query" else ["simple"]
        if style is not None and style not in supported_styles:
            raise UnsupportedOperation(f"Its parameter {name} has the style {style}.")
        # A parameter has either a schema of its own, or `content` with one media type that has the schema.
        content = next(iter(parameter.get("content", {}).values()), None)
        schema = _with_description((content or parameter).get("schema", {}), parameter.get("description"))
        if location == "path":  # The placeholder in the path already says where it goes.
            return self.add_property(name, schema, required=True, placement=None)
        placement: dict[str, Any] = {"in": location}
        if location == "query":
            placement |= {"style": "json"} if content else _style(parameter, resolved(self.document, schema))
        return self.add_property(name, schema, required=bool(parameter.get("required")), placement=placement)

    def add_body(self, body: dict[str, Any]) -> None:
        """Add a request body, as one parameter for each of its properties if possible, or else as `body`."""
        content = {
            media_type.partition(";")[0].strip().lower(): item or {}
            for media_type, item in body.get("content", {}).items()
        }
        required = bool(body.get("required"))
        media_type = next(filter(_JSON_MEDIA_TYPE.search, content), _FORM)
        if media_type not in content:
            if required or self.spec["method"] in ("POST", "PUT", "PATCH"):
                raise UnsupportedOperation(
                    f"Its body is {' or '.join(content) or 'of no type'}; only JSON and forms can be sent."
                )
            return
        self.spec["body"] = "form" if media_type == _FORM else "json"
        if media_type.endswith("+json") and "*" not in media_type:
            self.spec["headers"] = {"Content-Type": media_type}
        schema = content[media_type].get("schema", {})
        target = resolved(self.document, schema)
        if isinstance(target, dict) and self.can_flatten(target, body_is_required=required):
            encodings = content[media_type].get("encoding", {}) if media_type == _FORM else {}
            self.add_body_properties(target, encodings)
        else:
            schema = _with_description(schema, body.get("description"))
            self.add_property("body", schema, required=required, placement={"in": "whole_body"})

    def add_body_properties(self, schema: dict[str, Any], encodings: dict[str, Any]) -> None:
        schema = self.schemas.without_read_only(schema)
        for name, item in schema["properties"].items():
            placement = {"in": "body"} | _style(encodings.get(name, {}), None)
            self.add_property(name, item, required=name in schema.get("required", ()), placement=placement)

    def can_flatten(self, schema: dict[str, Any], *, body_is_required: bool) -> bool:
        """Return whether a body's properties can stand beside the parameters, where a model finds them best."""
        keywords = {keyword for keyword in schema if not keyword.startswith("x-")}
        properties = schema.get("properties")
        required_names = schema.get("required", [])
        # A DELETE usually needs no body, so the fields of an optional one must not become required.
        would_force_body = required_names and not body_is_required and self.spec["method"] == "DELETE"
        return bool(
            properties
            and keywords <= _PLAIN_OBJECT_KEYWORDS
            and not schema.get("additionalProperties")
            and self.properties.keys().isdisjoint(properties)
            and set(required_names) <= properties.keys()
            and not would_force_body
        )

    def finished_spec(self) -> dict[str, Any]:
        """Return the spec, which lists only the arguments that do not go where an HTTP tool puts them anyway."""
        default = {"in": "query" if self.spec["body"] == "none" else "body"}
        arguments = {alias: placement for alias, placement in self.placements.items() if placement != default}
        return self.spec | {"arguments": arguments} if arguments else self.spec

    def parameters_schema(self) -> dict[str, Any]:
        schema = {
            "type": "object",
            "properties": self.properties,
            "required": self.required,
            "additionalProperties": False,
        }
        return SchemaConverter(self.schemas).self_contained(schema)


def _with_description(schema: Any, description: Any) -> Any:
    if description and isinstance(schema, dict):
        return schema | {"description": description}
    return schema


def _style(parameter: dict[str, Any], schema: Any) -> dict[str, Any]:
    """Return the `style` and `explode` of a query or form field, with OpenAPI's default where it matters."""
    given: dict[str, Any] = {name: parameter[name] for name in ("style", "explode") if name in parameter}
    is_object = isinstance(schema, dict) and schema.get("type") == "object"
    if is_object or "explode" in given:
        return {"style": "form"} | given
    return given


def _description(operation: dict[str, Any]) -> str:
    """Join the operation's summary and description, or return one of them if they are the same."""
    texts = [str(operation[name]).strip() for name in ("summary", "description") if operation.get(name)]
    return "\n\n".join(dict.fromkeys(texts)).strip()[:20_000]


def definition_of(
    schemas: DocumentSchemas, method: str, path: str, path_item: dict[str, Any], base_path: str
) -> dict[str, Any]:
    """Return the definition for one method of an entry under `paths`. It does not name a connection yet."""
    document = schemas.document
    operation = path_item[method.lower()]
    if (operation.get("servers") or path_item.get("servers")) not in (None, [], document.get("servers")):
        raise UnsupportedOperation(
            "It has servers of its own, but every tool goes to the connection's address."
        )
    listed = [
        resolved(document, parameter)
        for parameter in (*path_item.get("parameters", ()), *operation.get("parameters", ()))
    ]
    # The operation's own parameters come last, so they override those that the whole path shares.
    parameters = {(parameter["in"], parameter["name"]): parameter for parameter in listed}

    builder = _DefinitionBuilder(schemas, method, path)
    aliases = {}
    for name in dict.fromkeys(_PATH_PLACEHOLDER.findall(path)):
        undeclared = {"in": "path", "name": name, "schema": {"type": "string"}}
        aliases[name] = builder.add_parameter(parameters.get(("path", name), undeclared))
    builder.spec["path"] = base_path + _PATH_PLACEHOLDER.sub(lambda match: f"{{{aliases[match[1]]}}}", path)
    for parameter in parameters.values():
        if parameter["in"] != "path":
            builder.add_parameter(parameter)
    if "requestBody" in operation:
        builder.add_body(resolved(document, operation["requestBody"]))
    return {
        "kind": "http",
        "description": _description(operation) or f"{method} {path}",
        "spec": builder.finished_spec(),
        "parameters": builder.parameters_schema(),
    }
