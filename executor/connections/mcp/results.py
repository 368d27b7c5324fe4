"""Turns the reply to tools/call into a result, with the connection's secrets masked."""

import base64
import binascii
import contextlib
import json
from typing import Any
from urllib.parse import unquote

from mcp_types import (
    CallToolResult,
    ContentBlock,
    EmbeddedResource,
    ResourceLink,
    TextContent,
    TextResourceContents,
)

from executor.connections.open_connection import OpenConnection
from executor.core.deadline import Deadline
from executor.core.errors import Failure, raised_by_tool
from executor.sdk.attachments import Block, Link, RichResult
from executor.sdk.files import UNKNOWN_TYPE, File, is_file_name, is_media_type
from registry import jsontext


def result_of(connection: OpenConnection, reply: CallToolResult, deadline: Deadline) -> Any:
    """The value is the structured content if there is any. Otherwise it is the one block, or the list of them."""
    blocks = [_block(connection, content, deadline) for content in reply.content]
    structured = connection.scrubbed(reply.structured_content, deadline)
    if reply.is_error:
        raise _reported_error(blocks, structured)
    plain_text = _plain_text(blocks)
    if "structured_content" in reply.model_fields_set and (structured is not None or plain_text == "null"):
        is_repeated_as_text = plain_text is not None and _is_json_of(plain_text, structured)
        return structured if is_repeated_as_text or not blocks else RichResult(structured, blocks)
    if plain_text is not None:
        return plain_text
    values = [_value(block.item) for block in blocks]
    value = values if len(values) > 1 else next(iter(values), None)
    return RichResult(value, blocks, is_structured=False)


def _plain_text(blocks: list[Block]) -> str | None:
    """Returns the text, if that is all that the content holds."""
    if len(blocks) == 1 and isinstance(blocks[0].item, str) and not blocks[0].annotations:
        return blocks[0].item
    return None


def _is_json_of(text: str, value: Any) -> bool:
    with contextlib.suppress(ValueError, RecursionError):
        return text == value or jsontext.same(json.loads(text), value)
    return False


def _value(item: str | File | Link) -> Any:
    if isinstance(item, Link):
        return {name: value for name, value in vars(item).items() if value is not None}
    return item


def _reported_error(blocks: list[Block], structured: Any) -> Failure:
    texts = [
        item if isinstance(item, str) else getattr(item, "text", None) for item in (b.item for b in blocks)
    ]
    message = "\n".join(filter(None, texts)) or (structured is not None and json.dumps(structured))
    return raised_by_tool("tool_error", message or "The tool reported an error, and no text.", None, None)


def _block(connection: OpenConnection, content: ContentBlock, deadline: Deadline) -> Block:
    def masked(value: Any) -> Any:
        return connection.scrubbed(value, deadline)

    def file(data: str | bytes, media_type: str | None, uri: str | None = None) -> File:
        is_text = isinstance(data, str)
        media_type = masked(media_type)
        name = uri and unquote(uri.partition("?")[0].rpartition("/")[2])
        return File(
            masked(data) if isinstance(data, str) else connection.scrubbed_bytes(data, deadline),
            name if is_file_name(name) else None,
            media_type if is_media_type(media_type) else "text/plain" if is_text else UNKNOWN_TYPE,
            uri=uri,
            is_text=is_text if uri else None,
        )

    item: str | File | Link
    if isinstance(content, TextContent):
        item = masked(content.text)
    elif isinstance(content, ResourceLink):
        fields = (
            content.uri,
            content.name,
            content.title,
            content.description,
            content.mime_type,
            content.size,
        )
        item = Link(*map(masked, fields))
    elif isinstance(content, EmbeddedResource):
        resource = content.resource
        data = resource.text if isinstance(resource, TextResourceContents) else _decoded(resource.blob)
        item = file(data, resource.mime_type, masked(resource.uri))
    else:
        item = file(_decoded(content.data), content.mime_type)
    annotations = content.annotations and content.annotations.model_dump(by_alias=True, exclude_none=True)
    return Block(item, masked(annotations) or None)


def _decoded(text: str) -> bytes:
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except (binascii.Error, ValueError):
        message = "The server's reply holds an image or a file that is not valid base64."
        raise Failure("upstream_error", message, started=True) from None
