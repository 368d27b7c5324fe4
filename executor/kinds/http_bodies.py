"""Turns an HTTP tool's arguments into the parts of a multipart body, or into a body of text or of one file."""

import base64
from typing import Any, NamedTuple

from executor.connections import encoding, multipart
from executor.connections.multipart import Part
from executor.schemas.outline import Outline
from executor.sdk.file_arguments import is_attachment
from executor.sdk.files import File, file_from_argument, is_media_type

TEXT = "text/plain; charset=utf-8"


class UnsendableArgument(ValueError):
    """Its text tells the caller how to mend the argument."""


class Body(NamedTuple):
    data: bytes
    media_type: str
    described: Any  # This is what a record keeps, and what a saved test matches against.


def is_file(value: Any, outline: Outline) -> bool:
    """Whether an argument that its placement says nothing about is a file, or a list of files."""
    if isinstance(value, list):
        return bool(value) and all(is_file(item, outline.child(index)) for index, item in enumerate(value))
    return is_attachment(value) or (isinstance(value, str) and outline.first("format") == "binary")


def file_of(value: Any, outline: Outline) -> File:
    """A string is the file's content: its text, or its base64 if the parameter's schema says so."""
    declared = outline.first("contentMediaType")
    media_type = declared if is_media_type(declared) else None
    try:
        if not isinstance(value, str):
            return file_from_argument(value, media_type)
        if outline.first("contentEncoding") == "base64":
            return File(base64.b64decode(value, validate=True), None, media_type)
        return file_from_argument({"text": value}, media_type)
    except ValueError as error:
        raise UnsendableArgument(f"Not a valid file: {error}.") from None


def file_parts(name: str, value: Any, outline: Outline) -> list[Part]:
    if isinstance(value, list):
        return [Part(name, file_of(item, outline.child(index))) for index, item in enumerate(value)]
    return [] if value is None else [Part(name, file_of(value, outline))]


def field_style(value: Any, style: str | None, explode: bool | None) -> str | None:
    """As in OpenAPI, what nests is sent as JSON unless a style is given."""
    return "json" if style is None and explode is None and encoding.nests(value) else style


def field_parts(pairs: list[encoding.Pair], style: str | None) -> list[Part]:
    media_type = "application/json" if style == "json" else None
    return [Part(pair.name, (pair.separator or "").join(pair.items), media_type) for pair in pairs]


def multipart_body(parts: list[Part]) -> Body:
    """Files go last, because servers that read a stream, such as S3, ignore the fields after one."""
    ordered = sorted(parts, key=lambda part: isinstance(part.content, File))
    return Body(*multipart.encode(ordered), multipart.described(ordered))


def text_body(value: Any) -> Body:
    if is_attachment(value):
        file = file_of(value, Outline.of({}))
        if file.text is None:
            raise UnsendableArgument(f"Must be text in UTF-8, but this file is {file.base_type}.")
        return Body(file.data, TEXT, file.summary())
    if isinstance(value, dict | list):
        raise UnsendableArgument("Must be text, because it is sent as the body just as it is.")
    text = encoding.as_text(value)
    return Body(text.encode(), TEXT, text)


def file_body(value: Any, outline: Outline) -> Body:
    file = file_of(value, outline)
    return Body(file.data, file.media_type, file.summary())
