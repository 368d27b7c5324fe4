"""Finds the files in an operation: the parts of its body, and its reply."""

import contextlib
import re
from typing import Any

from administration.import_export.openapi.keywords import types_of
from administration.import_export.openapi.references import References, UnsupportedOperation
from administration.import_export.openapi.schemas import Node
from executor.sdk.files import UNKNOWN_TYPE, argument_schema, is_media_type, is_text_type

MULTIPART = "multipart/form-data"
_BINARY_TYPE = re.compile(
    r"(image|audio|video|font)/.*"
    r"|.*(octet-stream|binary|pdf|zip|[/-]tar|compressed|officedocument.*|opendocument.*|ms-excel|msword|wasm)"
)
_OTHER_TEXT_TYPE = re.compile(r".*[/+-](jsonl|ndjson|yaml|csv|graphql|sparql-query|jwt|plain|text)")


def base_types(content: dict[str, Any]) -> dict[str, Any]:
    """Return a body's `content` under media types in lower case, without their parameters."""
    return {name.partition(";")[0].strip().lower(): item or {} for name, item in content.items()}


def is_text(media_type: str) -> bool:
    return is_text_type(media_type) or bool(_OTHER_TEXT_TYPE.fullmatch(media_type))


def file_schema(media_types: str = "") -> dict[str, Any]:
    """Return the parameter for a file that the API takes in these types, which commas separate."""
    schema = argument_schema()
    if is_media_type(media_types) and media_types != UNKNOWN_TYPE:
        schema["contentMediaType"] = media_types
    elif media_types not in ("", "*/*", UNKNOWN_TYPE):
        schema["properties"]["media_type"]["description"] = f"The API takes {media_types[:300]}."
    return schema


def file_parameter(node: Node, media_types: str, depth: int = 0) -> dict[str, Any] | None:
    """Return the parameter for a part of a multipart body, if that is a file or a list of files."""
    assertions = node.assertions
    if assertions.get("format") == "binary" or ("contentMediaType" in assertions and _may_be_raw(node)):
        return file_schema(media_types or str(assertions.get("contentMediaType", "")))
    if depth > 2:
        return None
    if "items" in node.subschemas:
        item = file_parameter(node.subschemas["items"].node, media_types, depth + 1)
        bounds = {name: assertions[name] for name in ("minItems", "maxItems") if name in assertions}
        return item and {"type": "array", "items": item} | bounds
    options = [file_parameter(use.node, media_types, depth + 1) for use in node.subschemas.get("anyOf", ())]
    files = [option for option in options if option]
    return {"anyOf": files} if len(files) > 1 else next(iter(files), None)


def _may_be_raw(node: Node) -> bool:
    """OpenAPI 3.1 marks a file by its media type alone, but JSON or base64 in a string has one too."""
    assertions = node.assertions
    is_encoded = assertions.get("contentEncoding", "binary") != "binary" or "json" in str(
        assertions["contentMediaType"]
    )
    return not is_encoded and set(types_of(assertions)) <= {"string"}


def returns_a_file(references: References, operation: dict[str, Any]) -> bool:
    """Return whether every successful reply that has a body is a file."""
    responses = operation.get("responses")
    verdicts = []
    for status, written in responses.items() if isinstance(responses, dict) else ():
        if status.startswith("2"):
            with contextlib.suppress(UnsupportedOperation):  # A broken reply need not cost the operation.
                response = references.resolved(written)
                if isinstance(response, dict):
                    verdicts += _verdicts(references, response, operation.get("produces"))
    return bool(verdicts) and all(verdicts)


def _verdicts(references: References, response: dict[str, Any], produces: Any) -> list[bool]:
    """Swagger 2.0 has one schema for all the types that the operation `produces`."""
    content = response.get("content")
    if not isinstance(content, dict):
        schema = references.resolved(response.get("schema"))
        if _is_binary(schema):
            return [True]
        content = (
            {name: response for name in produces if isinstance(name, str)}
            if isinstance(produces, list)
            else {}
        )
    is_file = []
    for media_type, item in base_types(content).items():
        if "json" in media_type:
            return [False]
        schema = references.resolved(item.get("schema")) if isinstance(item, dict) else None
        is_record = isinstance(schema, dict) and bool(schema.keys() & {"properties", "items"})
        is_file.append(_is_binary(schema) or (bool(_BINARY_TYPE.fullmatch(media_type)) and not is_record))
    return [any(is_file)] if is_file else []


def _is_binary(schema: Any) -> bool:
    return isinstance(schema, dict) and (schema.get("format") == "binary" or schema.get("type") == "file")
