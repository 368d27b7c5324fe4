"""JSON values as the text of a path, query, header, cookie or form, in OpenAPI's styles.

A null is left out wherever it stands, and so is an empty list or object, as in RFC 6570.
"""

from collections.abc import Callable, Iterable, Iterator
from decimal import Decimal
from typing import Any, NamedTuple
from urllib.parse import quote

from registry import jsontext

# The styles of a query or a form, each with the text that it puts between the items of a list.
STYLES = {"form": ",", "spaceDelimited": " ", "pipeDelimited": "|", "deepObject": ",", "json": ""}
PATH_STYLES = ("simple", "label", "matrix", "json")


class AmbiguousItem(ValueError):
    """An item holds the separator of its list, in a place where escaping cannot tell the two apart."""

    def __init__(self, separator: str) -> None:
        super().__init__(
            f"Its items are sent with '{separator}' between them, so none of them may hold '{separator}'."
        )


class Pair(NamedTuple):
    """A name and its value in a query or a form. Nothing in it is escaped yet."""

    name: str
    items: list[str]
    separator: str | None = None  # A value that is no list has none.


def as_text(value: Any) -> str:
    if isinstance(value, float):  # Many servers do not read an exponent.
        return format(Decimal(repr(value)), "f")
    return value if isinstance(value, str) else jsontext.dumps(value)


def pairs(name: str, value: Any, style: str | None = None, explode: bool | None = None) -> Iterator[Pair]:
    """Yields what one parameter becomes in a query or a form. Raises AmbiguousItem.

    With neither a style nor `explode`, whatever nests is a deepObject, so that its keys stay under its name.
    """
    if value is None:
        return
    if isinstance(value, dict) and style is None and explode is None:
        # Its lists of plain values repeat their name, as they do outside an object. Stored tools rely on that.
        for key, item in value.items():
            yield from pairs(f"{name}[{key}]", item)
        return
    style = style or ("deepObject" if explode is None and nests(value) else "form")
    exploded = style == "form" if explode is None else explode
    if style == "json":
        yield Pair(name, [jsontext.dumps(value)])
    elif not isinstance(value, dict | list):
        yield Pair(name, [as_text(value)])
    elif style == "deepObject":
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from pairs(f"{name}[{key}]", item, style)
    elif exploded and isinstance(value, dict):
        yield from all_pairs(value)
    elif exploded:
        yield from (Pair(name, [item], ",") for item in _items(value))
    elif items := _items(value):
        separator = STYLES[style]
        if separator != ",":  # A space or a bar is escaped even where it separates.
            _refuse_separator(items, separator)
        yield Pair(name, items, separator)


def all_pairs(values: dict[str, Any], style: str | None = None, explode: bool | None = None) -> list[Pair]:
    return [pair for name, value in values.items() for pair in pairs(name, value, style, explode)]


def query_string(parameters: Iterable[Pair]) -> str:
    """A comma in a single value stays as it is, because people write lists such as `id,name` as text."""
    return "&".join(_escaped_pair(pair, safe_in_single_value=",") for pair in parameters)


def form_body(fields: Iterable[Pair]) -> bytes:
    return "&".join(map(_escaped_pair, fields)).replace("%20", "+").encode()


def cookie_header(cookies: Iterable[Pair]) -> str:
    return "; ".join(map(_escaped_pair, cookies))


def path_text(name: str, value: Any, style: str | None = None, explode: bool | None = None) -> str:
    """Returns the escaped text for a path's placeholder, which is empty if the value is. Raises AmbiguousItem."""
    if value is None:
        return ""
    if style == "json":
        return _escape(jsontext.dumps(value))
    if isinstance(value, dict | list):
        parts = _parts(value, bool(explode), _escape)
    else:
        parts = [quote(as_text(value), safe=",")]
    if parts in ([], [""]):
        return ""
    if style == "label" and explode:
        if isinstance(value, dict | list):  # A server reads %2E as a dot too.
            _refuse_separator(parts, ".")
        return "." + ".".join(parts)
    if style == "matrix" and explode:
        prefix = ";" if isinstance(value, dict) else f";{_escape(name)}="
        return "".join(prefix + part for part in parts)
    return {"label": ".", "matrix": f";{_escape(name)}="}.get(style or "simple", "") + ",".join(parts)


def header_text(value: Any, style: str | None = None, explode: bool | None = None) -> str | None:
    """Returns the value of a header, or None if it is left out. Raises AmbiguousItem."""
    if value is None:
        return None
    if style == "json":
        return jsontext.dumps(value)
    if not isinstance(value, dict | list):
        return as_text(value)
    parts = _parts(value, bool(explode), str)
    _refuse_separator(parts, ",")  # Servers do not undo any escaping in a header.
    return ",".join(parts) if parts else None


def nests(value: Any) -> bool:
    if isinstance(value, list):
        return any(isinstance(item, dict | list) for item in value)
    return isinstance(value, dict)


def _items(value: dict[str, Any] | list[Any]) -> list[str]:
    """Returns the items of a list, or the keys and values of an object in turn."""
    if isinstance(value, dict):
        return [text for key, item in value.items() if item is not None for text in (key, as_text(item))]
    return [as_text(item) for item in value if item is not None]


def _parts(value: dict[str, Any] | list[Any], explode: bool, escape: Callable[[str], str]) -> list[str]:
    """Returns what a path or a header puts separators between."""
    items = [escape(item) for item in _items(value)]
    if explode and isinstance(value, dict):
        return [f"{key}={item}" for key, item in zip(items[::2], items[1::2], strict=True)]
    return items


def _refuse_separator(items: list[str], separator: str) -> None:
    if any(separator in item for item in items):
        raise AmbiguousItem(separator)


def _escape(text: str) -> str:
    return quote(text, safe="")


def _escaped_pair(pair: Pair, safe_in_single_value: str = "") -> str:
    if pair.separator is None:
        return f"{_escape(pair.name)}={quote(pair.items[0], safe=safe_in_single_value)}"
    return f"{_escape(pair.name)}={quote(pair.separator, safe=',').join(map(_escape, pair.items))}"
