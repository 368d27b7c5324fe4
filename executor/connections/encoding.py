"""JSON values as the text of a path, query, header or form."""

from collections.abc import Iterator
from typing import Any

from registry import jsontext

# OpenAPI's styles of parameter, each with the text that it puts between the items of a list.
STYLES = {"form": ",", "spaceDelimited": " ", "pipeDelimited": "|", "deepObject": ",", "json": ""}


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else jsontext.dumps(value)


def joined(value: Any, separator: str = ",") -> str:
    """Returns a list, or the keys and values of an object, as one text."""
    if isinstance(value, dict):
        value = [part for pair in value.items() for part in pair]
    return separator.join(map(as_text, value)) if isinstance(value, list) else as_text(value)


def pairs(name: str, value: Any, style: str = "form", explode: bool = True) -> Iterator[tuple[str, str]]:
    """Yields the names and texts that one parameter becomes in an OpenAPI style. Null is left out."""
    if value is None:
        return
    if style == "json":
        yield name, jsontext.dumps(value)
    elif isinstance(value, dict) and (explode or style == "deepObject"):
        for key, item in value.items():
            yield from pairs(f"{name}[{key}]" if style == "deepObject" else key, item, style)
    elif isinstance(value, list) and explode:
        yield from ((name, as_text(item)) for item in value if item is not None)
    elif value != []:
        yield name, joined(value, STYLES[style])


def all_pairs(values: dict[str, Any]) -> list[tuple[str, str]]:
    """Encodes every parameter. An object's keys stay under its name, so they cannot pass for other parameters."""
    return [pair for name, value in values.items() for pair in pairs(name, value, "deepObject")]
