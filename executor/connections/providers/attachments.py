"""Turns a result with attachments into the text and the files that a model is given."""

from collections.abc import Callable, Iterator
from typing import Any

from executor.connections import charsets
from executor.connections.providers.base import Answer
from executor.sdk.files import File
from registry import jsontext

PDF = "application/pdf"
_CANNOT_BE_SHOWN = "It cannot be shown to you, so do not guess what it holds."


def is_image_or_pdf(file: File) -> bool:
    """Every provider has a form for these. Audio needs a special model, and others refuse the whole request."""
    return bool(file.data) and (file.image_type is not None or file.base_type == PDF)


def data_url(file: File) -> str:
    return f"data:{file.image_type or file.base_type};base64,{file.base64()}"


def label(index: int, file: File) -> str:
    name = f"{jsontext.dumps(file.name or file.uri)}, " if file.name or file.uri else ""
    return f"Attachment {index} ({name}{file.base_type}, {len(file.data):,} bytes)"


def parts_of(answer: Answer, can_show: Callable[[File], bool] = is_image_or_pdf) -> list[str | File]:
    """Returns text and files in turn, starting with text. A file of text is quoted, and any other is described."""
    parts: list[str | File] = []
    room = answer.max_quoted_characters
    for item in _items(answer):
        if isinstance(item, str):
            text, room = _within(item, room)
            _add_text(parts, text)
            continue
        index, file = item
        if answer.shows_files and can_show(file):
            _add_text(parts, f"{label(index, file)}:")
            parts.append(file)
        elif (content := charsets.text_of(file)) is not None:
            text, room = _within(content, room)
            _add_text(parts, f"{label(index, file)}:\n{text}")
        else:
            _add_text(parts, f"{label(index, file)}: {_CANNOT_BE_SHOWN}")
    return parts or [answer.text]


def text_in(parts: list[str | File]) -> str:
    return "\n\n".join(part for part in parts if isinstance(part, str))


def files_in(parts: list[str | File]) -> list[File]:
    return [part for part in parts if isinstance(part, File)]


def _items(answer: Answer) -> Iterator[str | tuple[int, File]]:
    attachments = answer.attachments
    assert attachments
    files = attachments.files
    unseen = dict(enumerate(files))
    for block in attachments.content or ():
        if block["type"] == "attachment":
            unseen.pop(block["attachment"], None)
            yield block["attachment"], files[block["attachment"]]
        else:
            yield block["text"] if block["type"] == "text" else _link_text(block)
    has_text = any(block["type"] == "text" for block in attachments.content or ())
    if attachments.content is None or (attachments.is_structured and not has_text):
        yield from () if answer.is_one_file else [answer.text]
    yield from unseen.items()


def _link_text(link: dict[str, Any]) -> str:
    return "A link: " + jsontext.dumps({key: link[key] for key in link if key not in ("type", "annotations")})


def _add_text(parts: list[str | File], text: str) -> None:
    if not text.strip():  # Anthropic refuses a blank block.
        return
    if parts and isinstance(parts[-1], str):
        parts[-1] += f"\n\n{text}"
    else:
        parts.append(text)


def _within(text: str, room: int | None) -> tuple[str, int | None]:
    """Returns as much of the text as there is room for, and the room that is left."""
    if room is None:
        return text, None
    if len(text) <= room:
        return text, room - len(text)
    return f"{text[:room]}… [shortened from {len(text):,} characters]", 0
