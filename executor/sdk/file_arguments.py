"""Puts files into arguments, which are plain JSON, and takes their bytes out again for the log."""

import contextlib
from typing import Any

from executor.sdk.files import File, file_from_argument

_ATTACHMENT_FIELDS = frozenset(("name", "media_type", "data"))
_SUMMARY_FIELDS = frozenset(("name", "media_type", "bytes", "sha256"))


def is_attachment(value: Any) -> bool:
    """Whether an argument has exactly the form in which a reply or an earlier step gives a file."""
    return isinstance(value, dict) and value.keys() == _ATTACHMENT_FIELDS


def inlined(value: Any) -> Any:
    """A copy in which each File is an argument."""
    if isinstance(value, File):
        return {"name": value.name, "media_type": value.media_type, "data": value.base64()}
    if isinstance(value, dict):
        return {key: inlined(item) for key, item in value.items()}
    return [inlined(item) for item in value] if isinstance(value, list) else value


def summarized(value: Any) -> Any:
    """A copy in which each argument that `inlined` could have written is the file's summary."""
    if is_attachment(value):
        with contextlib.suppress(ValueError):
            return file_from_argument(value).summary()
    if isinstance(value, dict):
        return {key: summarized(item) for key, item in value.items()}
    return [summarized(item) for item in value] if isinstance(value, list) else value


def holds_summary(value: Any) -> bool:
    if isinstance(value, dict):
        return value.keys() == _SUMMARY_FIELDS or any(map(holds_summary, value.values()))
    return isinstance(value, list) and any(map(holds_summary, value))
