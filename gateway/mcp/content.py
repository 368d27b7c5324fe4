"""Converts a result's attachments to MCP's content blocks."""

from typing import Any
from urllib.parse import quote

from executor.connections.providers.base import Answer
from executor.sdk.files import File

_FIRST_WITH_AUDIO = "2025-03-26"
_FIRST_WITH_LINKS = "2025-06-18"


def blocks_for(answer: Answer, revision: str, call_id: str) -> list[dict[str, Any]]:
    """The result's JSON text and then its files, or else the content that the tool gave, in its own order."""
    attachments = answer.attachments
    assert attachments
    files = [
        _file_block(file, revision, f"toolcrib://calls/{call_id}/attachments/{index}")
        for index, file in enumerate(attachments.files)
    ]
    if attachments.content is None:
        return files if answer.is_one_file else [{"type": "text", "text": answer.text}, *files]
    blocks = [_content_block(block, files, revision) for block in attachments.content]
    shown = {block.get("attachment") for block in attachments.content}
    return blocks + [block for index, block in enumerate(files) if index not in shown]


def _content_block(block: dict[str, Any], files: list[dict[str, Any]], revision: str) -> dict[str, Any]:
    annotations = {"annotations": block["annotations"]} if "annotations" in block else {}
    if block["type"] == "attachment":
        index: int = block["attachment"]
        return files[index] | annotations
    if block["type"] == "text":
        return block
    if revision < _FIRST_WITH_LINKS:
        return {"type": "text", "text": f"{block['name']}: {block['uri']}"} | annotations
    renamed = {"mimeType" if key == "media_type" else key: value for key, value in block.items()}
    return renamed | {"type": "resource_link"}


def _file_block(file: File, revision: str, address: str) -> dict[str, Any]:
    if file.uri is None:
        family = file.base_type.partition("/")[0]
        # Clients hand an image block straight to a model, so a named file becomes one only if models can read it.
        is_image = family == "image" and (file.name is None or file.image_type)
        if is_image or (family == "audio" and revision >= _FIRST_WITH_AUDIO):
            return {"type": family, "data": file.base64(), "mimeType": file.media_type}
    uri = file.uri or (f"{address}/{quote(file.name, safe='')}" if file.name else address)
    text = file.text
    contents = {"blob": file.base64()} if text is None else {"text": text}
    return {"type": "resource", "resource": {"uri": uri, "mimeType": file.media_type} | contents}
