"""Parts of a JSON value, named by dotted paths such as data.items.0.id."""

import re
from typing import Any

from executor.core.deadline import Deadline
from executor.core.errors import printable
from executor.sdk.files import File


class MissingPath(LookupError):
    """Its text is the path as far as the missing key, followed by the keys that are there."""


def keys_of(path: str) -> list[str]:
    return re.findall(r"[^.\[\]]+", path)


def pick(value: Any, path: str) -> Any:
    keys = keys_of(path)
    for depth, key in enumerate(keys, 1):
        if isinstance(value, File):
            value = value.document()
        if isinstance(value, dict) and key in value:
            value = value[key]
        elif isinstance(value, list) and re.fullmatch("[0-9]{1,9}", key) and int(key) < len(value):
            value = value[int(key)]
        else:
            message = f"{printable('.'.join(keys[:depth]), 200)}."
            if isinstance(value, dict) and value:
                message += f" There: {printable(', '.join(value), 300)}."
            raise MissingPath(message)
    return value


def keep_fields(value: Any, paths: list[str], deadline: Deadline) -> Any:
    """A copy of the value with only these fields. A path applies to each item of an array that it meets."""
    return _filtered(value, [keys_of(path) for path in paths], deadline)


def _filtered(value: Any, paths: list[list[str]], deadline: Deadline) -> Any:
    deadline.remaining()
    if isinstance(value, list):
        return [_filtered(item, paths, deadline) for item in value]
    if not isinstance(value, dict) or [] in paths:  # A path that ends here keeps everything below.
        return value
    kept = {}
    for key, item in value.items():
        if paths_below := [path[1:] for path in paths if path[0] == key]:
            kept[key] = _filtered(item, paths_below, deadline)
    return kept
