"""Restates an operation of a Swagger 2.0 document in the terms of OpenAPI 3."""

from typing import Any

from administration.import_export.openapi.file_types import MULTIPART
from executor.connections.http import FORM

NOTES = "x-toolcrib-notes"  # A requestBody lists here what it lost in being restated.
# The other fields of a parameter are its schema.
_PARAMETER_FIELDS = ("name", "in", "description", "required")
_QUERY_STYLES = {"csv": "form", "multi": "form", "ssv": "spaceDelimited", "pipes": "pipeDelimited"}
_SEPARATORS = {"ssv": "spaces", "tsv": "tabs", "pipes": "|"}


def servers_of(document: dict[str, Any]) -> list[dict[str, Any]]:
    host = f"//{document['host']}" if document.get("host") else ""
    return [{"url": f"{host}/{str(document.get('basePath') or '').lstrip('/')}"}]


def upgraded(
    document: dict[str, Any], operation: dict[str, Any], parameters: list[dict[str, Any]]
) -> dict[str, Any]:
    """Return the operation with these parameters, of which some become its `requestBody`."""
    media_types = operation.get("consumes") or document.get("consumes") or []
    media_types = [media_types] if isinstance(media_types, str) else media_types
    bodies = [each for each in parameters if each["in"] == "body"]
    fields = [each for each in parameters if each["in"] == "formData"]
    others = [_parameter(each) for each in parameters if each["in"] not in ("body", "formData")]
    operation = {"produces": document.get("produces")} | operation | {"parameters": others}
    if bodies:
        content = {
            name: {"schema": bodies[-1].get("schema", {})} for name in media_types or ["application/json"]
        }
        return operation | {"requestBody": bodies[-1] | {"content": content}}
    return operation | {"requestBody": _form(fields, media_types)} if fields else operation


def _form(fields: list[dict[str, Any]], media_types: list[str]) -> dict[str, Any]:
    files = [field for field in fields if field.get("type") == "file"]
    needs_multipart = any(field.get("required") for field in files) or len(files) == len(fields)
    offers_multipart = any(name.startswith("multipart/") for name in media_types)
    offers_form = any(name.startswith(FORM) for name in media_types)
    if files:
        is_multipart = needs_multipart or offers_multipart or not offers_form
    else:
        is_multipart = offers_multipart and not offers_form
    left_out = [] if is_multipart else files
    upgraded_fields = {field["name"]: _parameter(field) for field in fields if field not in left_out}
    required = [name for name, field in upgraded_fields.items() if field.get("required")]
    properties = {
        name: field["schema"] | {"description": field.get("description")}
        for name, field in upgraded_fields.items()
    }
    schema = {"type": "object", "properties": properties, "required": required}
    notes = [
        f"Its optional file, {field['name']}, is left out, because the operation does not consume {MULTIPART}."
        for field in left_out
    ]
    content = {MULTIPART if is_multipart else FORM: {"schema": schema, "encoding": upgraded_fields}}
    return {"required": bool(required), "content": content, NOTES: notes}


def _parameter(written: dict[str, Any]) -> dict[str, Any]:
    parameter = {name: written[name] for name in _PARAMETER_FIELDS if name in written}
    schema = written.get("schema") or {
        name: written[name] for name in written if name not in _PARAMETER_FIELDS
    }
    if written.get("type") == "file":
        schema = {"type": "string", "format": "binary"}
    elif written.get("type") == "array":
        if isinstance(written.get("items"), dict) and written["items"].get("type") == "file":
            schema = schema | {"items": {"type": "string", "format": "binary"}}
        collection_format = written.get("collectionFormat", "csv")
        if written["in"] in ("query", "formData") and collection_format in _QUERY_STYLES:
            parameter |= {"style": _QUERY_STYLES[collection_format], "explode": collection_format == "multi"}
        elif collection_format in _SEPARATORS:  # OpenAPI 3 has no such style, so the caller joins the items.
            hint = f"Separate the items with {_SEPARATORS[collection_format]}."
            parameter["description"] = f"{hint} {written.get('description', '')}".strip()
            schema = {"type": "string"}
    return parameter | {"schema": schema}
