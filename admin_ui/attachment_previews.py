"""How a page shows a result's files. Nothing in a file may ever run.

A file is shown only in an <img> or an <audio> element, or as escaped text. SVG and HTML are shown as their source.
A download is typed as plain bytes, so that a browser saves it even if it is opened in a new tab.
"""

from typing import Any, NamedTuple

from executor.connections import charsets
from executor.sdk.files import UNKNOWN_TYPE, file_from_document

_MAX_SHOWN_CHARACTERS = 20_000


class Preview(NamedTuple):
    name: str | None
    media_type: str
    size: int
    sha256: str = ""  # A record has this in place of the content.
    download_name: str = ""
    download_url: str = ""
    image_url: str = ""
    audio_url: str = ""
    text: str = ""
    is_cut: bool = False


def preview_of(index: int, document: dict[str, Any]) -> Preview:
    """`document` is one of the `attachments` of a reply or of a record."""
    if "data" not in document:
        return Preview(
            document.get("name"),
            document.get("media_type", ""),
            document.get("bytes", 0),
            document.get("sha256", ""),
        )
    file, data = file_from_document(document), document["data"]
    text = charsets.text_of(file) or ""
    return Preview(
        name=file.name or file.uri,
        media_type=file.media_type,
        size=len(file.data),
        download_name=file.suggested_name(f"attachment-{index}"),
        download_url=f"data:{UNKNOWN_TYPE};base64,{data}",
        image_url=f"data:{file.image_type};base64,{data}" if file.image_type else "",
        audio_url=f"data:{file.base_type};base64,{data}" if file.base_type.startswith("audio/") else "",
        text=text[:_MAX_SHOWN_CHARACTERS],
        is_cut=len(text) > _MAX_SHOWN_CHARACTERS,
    )
