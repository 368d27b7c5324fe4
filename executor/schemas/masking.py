"""Keeps `writeOnly` arguments, and any other known secret, out of what is stored or shown."""

import base64
import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, quote_plus

from executor.core.config import config
from executor.core.deadline import Deadline
from executor.schemas.escapes import normalized, original_positions, unescaped
from executor.schemas.outline import Outline
from executor.schemas.text_search import MIN_LENGTH, Span, TextSearch

MASK = "[masked]"
_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9_.~-]+")
_URL_ESCAPE = re.compile("%[0-9A-F]{2}")


def has_secrets(schema: Any) -> bool:
    """Return whether any part of the schema is `writeOnly`."""
    if isinstance(schema, dict):
        return schema.get("writeOnly") is True or any(has_secrets(item) for item in schema.values())
    return isinstance(schema, list) and any(has_secrets(item) for item in schema)


def mask(value: Any, outline: Outline, secrets: set[str], *, checked: bool, depth: int = 0) -> Any:
    """Return a copy with its secret parts replaced by `MASK`, and add their text to `secrets`.

    Unless it is `checked`, meaning that it passed its schema, a value may hold a secret anywhere: under a
    misspelt name, or inside text where an object belongs. Then only what the schema expects is kept.
    """
    types = outline.types
    expects_container = "object" in types or "array" in types or depth == 0
    is_misplaced_text = isinstance(value, str) and "string" not in types and expects_container
    is_unexpected = not outline.parts or is_misplaced_text
    if outline.secret or (is_unexpected and not checked) or depth > config.max_nesting:
        secrets.update(_texts_in(value, outline))
        return MASK
    if isinstance(value, dict):
        return {
            key: mask(item, outline.child(key), secrets, checked=checked, depth=depth + 1)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [
            mask(item, outline.child(index), secrets, checked=checked, depth=depth + 1)
            for index, item in enumerate(value)
        ]
    return value


def _texts_in(value: Any, outline: Outline) -> Iterable[str]:
    """Yield each scalar as text. In a `writeOnly` value, a key that the schema does not name is data too."""
    keys_are_secret = outline.secret
    pending = [(value, outline)]
    while pending:
        item, place = pending.pop()
        if isinstance(item, dict):
            pending += [(child, place.child(key)) for key, child in item.items()]
            if keys_are_secret:
                yield from (key for key in item if key and not place.has_property(key))
        elif isinstance(item, list):
            pending += [(child, place.child(index)) for index, child in enumerate(item)]
        elif item not in (None, "", MASK) and not isinstance(item, bool):
            yield str(item)


def with_secret_properties(schema: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Return a copy of an object's schema in which these properties are `writeOnly` too."""
    marks = {"properties": {name: {"writeOnly": True} for name in names}}
    return schema | {"allOf": [*schema.get("allOf", ()), marks]}


class Scrubber:
    """Replaces secrets wherever they turn up: raw, URL-encoded, or escaped as JSON, HTML or Python would.

    The work is in proportion to the size of the secrets plus that of the input. Given a deadline, the methods
    raise TimeoutError soon after it passes.
    """

    def __init__(self, secrets: Iterable[str], *, finds_cut_secrets: bool = False) -> None:
        """Pass `finds_cut_secrets` if messages may have been shortened in the middle of a secret."""
        self.secrets = set(secrets)
        # A shorter secret is replaced only where it is a whole value.
        searched = [secret for secret in self.secrets if len(secret) >= MIN_LENGTH]
        forms = {form for secret in searched for form in _encoded_forms(secret)}
        self.forms = sorted(forms, key=len, reverse=True)
        self._exact = TextSearch(forms, finds_cut_secrets)
        # What looks like an escape within a secret is undone with the rest, unless it was itself escaped.
        punctuated = [secret for secret in searched if not (secret.isascii() and secret.isalnum())]
        rewritten = {form for secret in punctuated for form in _rewritten_forms(secret)}
        self._escaped = TextSearch(
            [*map(normalized, rewritten), *map(unescaped, rewritten)], finds_cut_secrets
        )
        self._shortest = min(self._exact.shortest, self._escaped.shortest)

    def text(self, text: str, deadline: Deadline | None = None) -> str:
        if len(text) < self._shortest:
            return text
        spans = self._exact.spans(text, deadline)
        if len(text) >= self._escaped.shortest:
            spans += self._escaped_spans(text, deadline)
        return _with_masks(text, spans) if spans else text

    def value(self, value: Any, deadline: Deadline | None = None) -> Any:
        if deadline:
            deadline.remaining()
        if isinstance(value, str):
            return MASK if value in self.secrets else self.text(value, deadline)
        if isinstance(value, dict):
            return {self.text(key, deadline): self.value(item, deadline) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item, deadline) for item in value]
        if value is None or isinstance(value, bool):
            return value
        return MASK if str(value) in self.secrets else value

    def _escaped_spans(self, text: str, deadline: Deadline | None) -> list[Span]:
        spans = self._escaped.spans(unescaped(text, deadline), deadline)
        if not spans:
            return []
        originals = original_positions(text, {position for span in spans for position in span}, deadline)
        return [Span(originals[span.start], originals[span.end]) for span in spans]


def _with_masks(text: str, spans: list[Span]) -> str:
    """Return the text with one mask for each span, or for each group of spans that overlap."""
    kept = []
    position = 0
    for span in sorted(spans):
        if span.start >= position:
            kept.append(text[position : span.start])
        position = max(position, span.end)
    return MASK.join([*kept, text[position:]])


def _rewritten_forms(secret: str) -> set[str]:
    """Return the secret with its white space as it is, as JSON writes it, and as an excerpt of a reply has it."""
    return {secret, json.dumps(secret, ensure_ascii=False)[1:-1], " ".join(secret.split())}


def _encoded_forms(secret: str) -> set[str]:
    """Return the secret as it is, and as URLs, JSON, Python's repr and base64 would write it."""
    raw = secret.encode("utf-8", "backslashreplace")
    forms = {secret, base64.b64encode(raw).decode().rstrip("=")}
    if _NEVER_ESCAPED.fullmatch(secret):
        return forms
    encoded = {quote(raw), quote(raw, safe=""), quote_plus(raw)}
    lowered = {_URL_ESCAPE.sub(lambda escape: escape[0].lower(), form) for form in encoded}
    escaped = {json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1], repr(secret)[1:-1]}
    return forms | encoded | lowered | escaped | {repr(raw)[2:-1]}
