"""Parts of a JSON value, named by dotted paths such as data.items.0.id."""

import re
from typing import Any

from executor.core.errors import printable


class Missing(LookupError):
    pass


def _steps(path: str) -> list[str]:
    return re.findall(r"[^.\[\]]+", path)


def pick(value: Any, path: str) -> Any:
    steps = _steps(path)
    for depth, step in enumerate(steps, 1):
        if isinstance(value, dict) and step in value:
            value = value[step]
        elif isinstance(value, list) and re.fullmatch("[0-9]{1,9}", step) and int(step) < len(value):
            value = value[int(step)]
        else:
            there = (
                f" There: {printable(', '.join(value), 300)}." if isinstance(value, dict) and value else ""
            )
            raise Missing(f"{printable('.'.join(steps[:depth]), 200)}.{there}")
    return value


def keep_fields(value: Any, paths: list[str]) -> Any:
    """The same shape with only these fields. A path passes through each item of an array."""
    return _kept(value, [_steps(path) for path in paths])


def _kept(value: Any, paths: list[list[str]]) -> Any:
    if isinstance(value, list):
        return [_kept(item, paths) for item in value]
    if not isinstance(value, dict) or [] in paths:
        return value
    rests = {key: [path[1:] for path in paths if path[0] == key] for key in value}
    return {key: _kept(item, rests[key]) for key, item in value.items() if rests[key]}
