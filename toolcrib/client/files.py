"""Files in arguments and in replies. `toolcrib.File` belongs to the server's packages, so it is not used here."""

import base64
import mimetypes
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, Self, runtime_checkable


@runtime_checkable
class FileLike(Protocol):
    """What `Attachment`, `toolcrib.File` and `toolcrib.Image` have in common."""

    data: bytes
    name: str | None
    media_type: str | None


@dataclass(frozen=True)
class Attachment:
    """A file from a reply, or one to put anywhere in the arguments. The type follows from the name if left out."""

    data: bytes = field(repr=False)
    name: str | None = None
    media_type: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.data, bytes):
            raise TypeError(f"data must be bytes, not {type(self.data).__name__}. Encode text first.")

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], media_type: str | None = None) -> Self:
        return cls(Path(path).read_bytes(), Path(path).name, media_type)


def attachments(reply: Mapping[str, Any]) -> list[Attachment]:
    """Return a reply's files. `{"attachment": INDEX}` in its result is a position in this list."""
    return [
        Attachment(base64.b64decode(file["data"]), file["name"], file["media_type"])
        for file in reply.get("attachments", ())
    ]


def as_argument(file: FileLike) -> dict[str, str | None]:
    """With exactly these three fields, the audit log keeps the file's hash and not its bytes."""
    guessed, compression = mimetypes.guess_type(file.name or "")
    media_type = file.media_type or (None if compression else guessed) or "application/octet-stream"
    return {"name": file.name, "media_type": media_type, "data": base64.b64encode(file.data).decode()}
