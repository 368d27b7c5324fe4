"""Converts one OpenAPI operation into the definition of an HTTP tool."""

import dataclasses
import re
from typing import Any, NamedTuple

from administration.import_export.openapi import file_types, swagger
from administration.import_export.openapi.addresses import target_of
from administration.import_export.openapi.document import Document, Entry
from administration.import_export.openapi.file_types import MULTIPART
from administration.import_export.openapi.paging import paging_headers
from administration.import_export.openapi.references import UnsupportedOperation
from administration.import_export.openapi.schemas import Node, Use
from administration.import_export.openapi.tool_schema import tool_schema
from executor.connections.encoding import PATH_STYLES, STYLES
from executor.connections.http import FORM, METHODS, RESERVED_HEADERS, header_problem
from executor.kinds.http_requests import PLACEHOLDER
from executor.schemas.aliases import identifier_for
from executor.sdk.files import UNKNOWN_TYPE, is_media_type

# The connection and the body decide these headers, so parameters with their names are left out.
_IGNORED_HEADERS = RESERVED_HEADERS | {"accept", "content-type", "authorization"}
_PLAIN_OBJECT_KEYWORDS = {
    *("type", "properties", "required", "additionalProperties"),
    *("description", "title", "example", "examples", "xml"),
}
_JSON_MEDIA_TYPE = re.compile(r"[/+]json$|/x-amz-json-[\d.]+$|^(\*|application)/\*$")
_SPANS_STEPS = re.compile(r"\{[+*]|[+*]\}")  # Such a placeholder can stand for several steps of a path.
_METHODS_WITH_BODY = ("POST", "PUT", "PATCH")
_MAX_DESCRIPTION_LENGTH = 19_500  # This leaves room for a caveat within a tool's limit.
_TEXT = {"type": "string"}
_ANY_PARTS = {
    "type": "object",
    "description": 'The parts of the form, by name. A file is {"name", "media_type", "data"}, with data in base64.',
}
_CREDENTIAL = {"description": "A credential. Leave it out if the connection sends one.", "writeOnly": True}


class Converted(NamedTuple):
    definition: dict[str, Any]  # It does not name a connection yet.
    notes: list[str]


def convert(document: Document, entry: Entry) -> Converted:
    """Raises UnsupportedOperation."""
    if entry.method not in METHODS:
        raise UnsupportedOperation(
            f"An HTTP tool cannot use the method {entry.method}. Write a function tool."
        )
    operation = document.operation_of(entry)
    builder = _DefinitionBuilder(document, entry.method, document.credentials_of(operation))
    base_path = document.servers.base_path(operation.get("servers"))
    builder.add_parameters(base_path, entry.path, operation["parameters"])
    if operation.get("requestBody"):
        builder.add_body(document.references.resolved(operation["requestBody"]))
    if headers := paging_headers(document.references, operation):
        builder.spec["reply_headers"] = headers
    if file_types.returns_a_file(document.references, operation):
        builder.spec["reply"] = "attachment"
    parameters = tool_schema(document.schemas, builder.properties, builder.required)
    caveats = [parameters.caveat] if parameters.caveat else []
    definition = {
        "kind": "http",
        "description": "\n\n".join([_description(operation) or f"{entry.method} {entry.path}", *caveats]),
        "spec": builder.finished_spec(),
        "parameters": parameters.schema,
    }
    return Converted(definition, [*builder.notes, *parameters.notes, *caveats])


class _DefinitionBuilder:
    """Collects an operation's parameters and body as the parameters and the spec of one tool."""

    def __init__(self, document: Document, method: str, credentials: set[tuple[str, str]]) -> None:
        self.document = document
        self.credentials = credentials
        self.spec: dict[str, Any] = {"method": method, "path": "", "body": "none"}
        self.properties: dict[str, Use] = {}
        self.required: list[str] = []
        self.placements: dict[str, dict[str, Any]] = {}  # Where each argument goes in the request.
        self.notes: list[str] = []

    def add_property(self, name: str, use: Use, *, required: bool, placement: dict[str, Any] | None) -> str:
        """Add a parameter to the tool, and return its alias: a unique name that every provider accepts."""
        alias = identifier_for(name, self.properties)
        if placement:
            location = self.spec["body"] if placement["in"] == "body" else placement["in"]
            location = "form" if location == "multipart" else location
            if (location, name.lower()) in self.credentials:
                use, required = dataclasses.replace(use, annotations=_CREDENTIAL), False
            if alias != name and placement["in"] != "whole_body":
                placement = placement | {"name": name}
            self.placements[alias] = placement
        self.properties[alias] = use
        if required:
            self.required.append(alias)
        return alias

    def use_of(self, schema: Any, description: Any) -> Use:
        """Without its own schema, a parameter or a body would be a guess, so that reference must hold."""
        self.document.references.resolved(schema)
        use = self.document.schemas.use(schema)
        if description and isinstance(description, str):
            return dataclasses.replace(
                use, annotations=use.annotations | {"description": _storable(description)}
            )
        return use

    def add_parameters(self, base_path: str, written_path: str, parameters: list[dict[str, Any]]) -> None:
        in_path = {parameter["name"]: parameter for parameter in parameters if parameter["in"] == "path"}
        others = [parameter for parameter in parameters if parameter["in"] != "path"]
        target = target_of(written_path, in_path)
        path = base_path + target.path
        in_query = {parameter["name"] for parameter in others if parameter["in"] == "query"}
        aliases = {}
        for name in dict.fromkeys(PLACEHOLDER.findall(path)):
            aliases[name] = self.add_parameter(in_path.get(name) or _undeclared(name))
        self.spec["path"] = PLACEHOLDER.sub(lambda match: f"{{{aliases[match[1]]}}}", path)
        for placeholder, name in target.query_placeholders.items():
            if name not in in_query:
                self.add_parameter(
                    (in_path.get(placeholder) or _undeclared(name)) | {"in": "query", "name": name}
                )
        if _SPANS_STEPS.search(written_path):
            self.notes.append("A / in an argument of its path is sent as %2F, which the API may not accept.")
        if target.fixed_query:
            self.spec["query"] = target.fixed_query
        for parameter in others:
            if parameter["in"] != "query" or parameter["name"] not in target.fixed_query:
                self.add_parameter(parameter)

    def add_parameter(self, parameter: dict[str, Any]) -> str | None:
        """Add an OpenAPI parameter and return its alias, or return None if it is left out."""
        name, location = parameter["name"], parameter["in"]
        required = location == "path" or parameter.get("required") in (True, "true")
        if location == "header" and name.lower() in _IGNORED_HEADERS:
            return None
        if location not in ("path", "query", "header", "cookie"):
            raise UnsupportedOperation(
                f"Its parameter {name} is in {location}. Put it in the path, query, header or cookie, "
                "or make it the requestBody."
            )
        if not name or (location == "header" and header_problem(name, "")):
            problem = f"No {location} parameter can be named '{name}'."
            if required:
                raise UnsupportedOperation(f"{problem} Correct the name in the document.")
            self.notes.append(f"{problem} It is left out.")
            return None
        # A parameter has either a schema of its own, or `content` with one media type that has the schema.
        media_type, content = next(iter((parameter.get("content") or {}).items()), ("", parameter))
        use = self.use_of((content or {}).get("schema", {}), parameter.get("description"))
        style = {"style": "json"} if _is_json(media_type, use.node) else _style(parameter, location, use.node)
        # The placeholder in the path already says where it goes.
        placement = {"in": location} | style if style or location != "path" else None
        return self.add_property(name, use, required=required, placement=placement)

    def add_body(self, body: dict[str, Any]) -> None:
        """Add a request body, as one parameter for each of its properties if possible, or else as `body`."""
        content = file_types.base_types(body.get("content") or {})
        required = body.get("required") in (True, "true")
        self.notes += body.get(swagger.NOTES, ())
        usually_has_body = self.spec["method"] in _METHODS_WITH_BODY
        media_type = self.chosen_media_type(content)
        if media_type in (None, FORM) and self.needs_multipart(content):
            self.add_multipart_body(content[MULTIPART], required=required)
            return
        if media_type is None:
            if content and (required or usually_has_body):
                self.add_raw_body(content, body.get("description"), required=required)
            return
        schema = content[media_type].get("schema", {})
        use = self.use_of(schema, body.get("description"))
        is_empty = use.node.assertions.get("additionalProperties") is False and not use.node.uses
        if is_empty and not required and not usually_has_body:
            return
        self.spec["body"] = "form" if media_type == FORM else "json"
        if media_type not in (FORM, "application/json", "text/json") and "*" not in media_type:
            self.spec["headers"] = {"Content-Type": media_type}
        encodings = (content[media_type].get("encoding") or {}) if media_type == FORM else {}
        fields: dict[str, Use] = use.node.subschemas.get("properties", {})
        styles = {name: _field_style(encodings.get(name) or {}, field.node) for name, field in fields.items()}
        # One `body` has one style for all its fields, so a form whose fields differ is taken apart in any case.
        distinct = {tuple(styles[name].items()) for name, field in fields.items() if _may_nest(field.node)}
        if (
            self.can_flatten(schema, body_is_required=required)
            or len(distinct) > 1
            or (is_empty and media_type == FORM)
        ):
            self.notes += use.node.notes
            for name, field in fields.items():
                is_required = name in use.node.assertions.get("required", ())
                self.add_property(name, field, required=is_required, placement={"in": "body"} | styles[name])
        else:
            placement = {"in": "whole_body"} | dict(next(iter(distinct), ()))
            self.add_property("body", use, required=required, placement=placement)

    def needs_multipart(self, content: dict[str, Any]) -> bool:
        """A URL-encoded form will do instead, unless there is a file to send."""
        if MULTIPART not in content:
            return False
        fields = _fields_of(self.document.schemas.use(content[MULTIPART].get("schema", {})).node)
        return FORM not in content or any(file_types.file_parameter(use.node, "") for use in fields.values())

    def add_multipart_body(self, described: dict[str, Any], *, required: bool) -> None:
        self.spec["body"] = "multipart"
        use = self.use_of(described.get("schema", {}), None)
        self.notes += use.node.notes
        fields = _fields_of(use.node)
        if not fields:
            self.add_property(
                "body", self.use_of(_ANY_PARTS, None), required=required, placement={"in": "whole_body"}
            )
        for name, field in fields.items():
            encoding = (described.get("encoding") or {}).get(name) or {}
            if schema := file_types.file_parameter(field.node, str(encoding.get("contentType", ""))):
                field = self.use_of_file(schema, field.annotations.get("description"))
                placement = {"file": True}
            else:
                placement = _field_style(encoding, field.node)
            is_required = name in use.node.assertions.get("required", ())
            self.add_property(name, field, required=is_required, placement={"in": "body"} | placement)

    def add_raw_body(self, content: dict[str, Any], description: Any, *, required: bool) -> None:
        """Add a body of text, or else of one file, as the parameter `body`."""
        media_types = [name for name in content if not name.startswith("multipart/")]
        if not media_types:
            raise UnsupportedOperation(
                f"Its body is {' or '.join(content)}, and the only multipart type that an HTTP tool sends is "
                f"{MULTIPART}. Write a function tool."
            )
        if text_type := next(filter(file_types.is_text, media_types), None):
            self.spec["body"] = "text"
            if is_media_type(text_type) and text_type != "text/plain":
                charset = "; charset=utf-8" if text_type.startswith("text/") else ""
                self.spec["headers"] = {"Content-Type": text_type + charset}
            use = self.use_of_text(content[text_type].get("schema", {}), text_type, description)
        else:
            self.spec["body"] = "file"
            use = self.use_of_file(file_types.file_schema(", ".join(media_types)), description)
            if media_types == [UNKNOWN_TYPE]:  # Such an API may refuse the file's own type.
                self.spec["headers"] = {"Content-Type": UNKNOWN_TYPE}
        self.add_property("body", use, required=required, placement={"in": "whole_body"})

    def use_of_file(self, schema: dict[str, Any], description: Any) -> Use:
        given = description if isinstance(description, str) else ""
        return self.use_of(schema, f"{given} {schema.get('description', '')}".strip())

    def use_of_text(self, schema: Any, media_type: str, description: Any) -> Use:
        """A schema of objects, as XML has, cannot check text. So the description names its fields."""
        use = self.use_of(schema, description)
        words = f"{use.annotations.get('description', '')} The request's body, as {media_type}.".strip()
        if use.node.assertions.get("type") == "string" and "format" not in use.node.assertions:
            return self.use_of(schema, words)
        if fields := _fields_of(use.node):
            words += f" Its fields are {', '.join(fields)}."
            self.notes.append(f"Its body is written as {media_type} text, which only the API checks.")
        return self.use_of(
            {"type": "string", "writeOnly": True} if self.document.schemas.holds_secret(schema) else _TEXT,
            words,
        )

    def chosen_media_type(self, content: dict[str, Any]) -> str | None:
        def node_of(media_type: str) -> Node:
            return self.document.schemas.use(content[media_type].get("schema", {})).node

        def is_doubtful(media_type: str) -> bool:
            """Generators list this type for any JSON body, but it means a list of edits."""
            return "json-patch" in media_type and not node_of(media_type).may_be("array")

        json_types = [
            media_type
            for media_type in filter(_JSON_MEDIA_TYPE.search, content)
            if "*" not in media_type or node_of(media_type).assertions.get("format") != "binary"
        ]
        return min(json_types, key=is_doubtful, default=FORM if FORM in content else None)

    def can_flatten(self, written: Any, *, body_is_required: bool) -> bool:
        """Return whether a body's properties can stand beside the parameters, where a model finds them best."""
        schema = self.document.references.resolved(written)
        if not isinstance(schema, dict) or not isinstance(properties := schema.get("properties"), dict):
            return False
        keywords = {keyword for keyword in schema if not keyword.startswith("x-")}
        required_names = schema["required"] if isinstance(schema.get("required"), list) else []
        # A DELETE usually needs no body, so the fields of an optional one must not become required.
        would_force_body = required_names and not body_is_required and self.spec["method"] == "DELETE"
        return bool(
            properties
            and "" not in properties
            and keywords <= _PLAIN_OBJECT_KEYWORDS
            and not schema.get("additionalProperties")
            and self.properties.keys().isdisjoint(properties)
            and set(map(str, required_names)) <= properties.keys()
            and not would_force_body
        )

    def finished_spec(self) -> dict[str, Any]:
        """Return the spec, which lists only the arguments that do not go where an HTTP tool puts them anyway."""
        default = {"in": "query" if self.spec["body"] in ("none", "text", "file") else "body"}
        arguments = {alias: placement for alias, placement in self.placements.items() if placement != default}
        return self.spec | {"arguments": arguments} if arguments else self.spec


def _undeclared(name: str) -> dict[str, Any]:
    return {"in": "path", "name": name, "required": True, "schema": {"type": "string"}}


def _fields_of(node: Node) -> dict[str, Use]:
    """Return an object's properties, with those of its variants."""
    fields: dict[str, Use] = {}
    for each in (node, *(use.node for use in node.subschemas.get("anyOf", ()))):
        fields |= {
            name: use
            for name, use in each.subschemas.get("properties", {}).items()
            if name and name not in fields
        }
    return fields


def _may_nest(node: Node) -> bool:
    return node.may_be("object") or node.may_be("array")


def _is_json(media_type: str, node: Node) -> bool:
    return "json" in media_type or (bool(media_type) and _may_nest(node))


def _style(parameter: dict[str, Any], location: str, node: Node) -> dict[str, Any]:
    """Return the `style` and `explode` of a parameter, with OpenAPI's default where it matters."""
    style, explode = parameter.get("style"), parameter.get("explode")
    given: dict[str, Any] = {"explode": explode} if isinstance(explode, bool) else {}
    if location in ("path", "header"):
        if location == "path" and style != "simple" and style in PATH_STYLES:
            return {"style": style} | given
        return given if explode and node.may_be("object") else {}
    if style in STYLES:
        return {"style": style} | given
    if style == "simple" or (style and not _may_nest(node)):  # It is a style for another place.
        return {"style": "form", "explode": False}
    if style and style != "cookie":
        raise UnsupportedOperation(
            f"Its parameter {parameter.get('name', '')} has the style {style}, which is not for the {location}. "
            "Change it to form, spaceDelimited, pipeDelimited or deepObject."
        )
    return {"style": "form"} | given if given or node.may_be("object") else {}


def _field_style(encoding: dict[str, Any], node: Node) -> dict[str, Any]:
    """With no encoding, an object in a form keeps its keys under its name, as most servers expect."""
    if "style" in encoding or "explode" in encoding:
        return _style(encoding, "form", node)
    return {"style": "json"} if "json" in str(encoding.get("contentType")) and _may_nest(node) else {}


def _storable(text: str) -> str:
    return text.encode("utf-8", "replace").decode()


def _description(operation: dict[str, Any]) -> str:
    """Join the operation's summary and description, or return one of them if they are the same."""
    texts = [str(operation[name]).strip() for name in ("summary", "description") if operation.get(name)]
    return _storable("\n\n".join(dict.fromkeys(texts)).strip()[:_MAX_DESCRIPTION_LENGTH])
