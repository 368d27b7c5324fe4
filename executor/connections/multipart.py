"""Bodies of the type multipart/form-data (RFC 7578)."""

import secrets
from collections.abc import Sequence
from typing import Any, NamedTuple

from executor.sdk.files import File

# Browsers escape the first three like this. A backslash could otherwise escape the closing quotation mark.
_ESCAPES = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A", "\\": "%5C"})


class Part(NamedTuple):
    name: str
    content: str | File
    media_type: str | None = None  # A file has its own, and plain text needs none.


def encode(parts: Sequence[Part]) -> tuple[bytes, str]:
    """Returns the body and its Content-Type. The boundary is random, so no argument can hold it."""
    boundary = secrets.token_hex(16)
    delimiter = f"--{boundary}".encode()
    body = b"".join(b"%b\r\n%b\r\n" % (delimiter, _encoded(part)) for part in parts)
    return body + delimiter + b"--\r\n", f"multipart/form-data; boundary={boundary}"


def _encoded(part: Part) -> bytes:
    headers = f'Content-Disposition: form-data; name="{part.name.translate(_ESCAPES)}"'
    if isinstance(part.content, File):
        headers += f'; filename="{part.content.suggested_name(part.name).translate(_ESCAPES)}"'
        media_type, content = part.content.media_type, part.content.data
    else:
        media_type, content = part.media_type or "", part.content.encode()
    if media_type:
        headers += f"\r\nContent-Type: {media_type}"
    return f"{headers}\r\n\r\n".encode() + content


def described(parts: Sequence[Part]) -> dict[str, Any]:
    """The parts as a record keeps them. A name that is sent more than once has a list."""
    values: dict[str, list[Any]] = {}
    for name, content, _ in parts:
        values.setdefault(name, []).append(content.summary() if isinstance(content, File) else content)
    return {name: items if len(items) > 1 else items[0] for name, items in values.items()}
