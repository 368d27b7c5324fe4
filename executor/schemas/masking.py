"""Keeping `writeOnly` arguments, and any other known secret, out of what is stored or shown."""

import base64
import json
import re
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, quote_plus

from executor.core.config import config
from executor.schemas.outline import Outline

MASK = "[masked]"
# A shorter secret is replaced only where it is a whole value; inside text it would hit ordinary words.
_SHORTEST_IN_TEXT = 4
_TELLING_PREFIX = 20


def has_secrets(schema: Any) -> bool:
    if isinstance(schema, dict):
        return schema.get("writeOnly") is True or any(has_secrets(item) for item in schema.values())
    return isinstance(schema, list) and any(has_secrets(item) for item in schema)


def mask(value: Any, outline: Outline, found: set[str], *, checked: bool, depth: int = 0) -> Any:
    """A copy without secrets, whose texts are added to `found`.

    A value that has not passed its schema may hold a secret anywhere: under a misspelt name, or inside
    text where an object belongs. So there, only what the schema recognises is kept.
    """
    types = outline.all("type")
    misplaced = not outline.parts or (
        isinstance(value, str)
        and "string" not in types
        and ("object" in types or "array" in types or not depth)
    )
    if outline.secret or (misplaced and not checked) or depth > config.max_nesting:
        found.update(_texts(value))
        return MASK
    if isinstance(value, dict):
        return {
            key: mask(item, outline.child(key), found, checked=checked, depth=depth + 1)
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [
            mask(item, outline.child(index), found, checked=checked, depth=depth + 1)
            for index, item in enumerate(value)
        ]
    return value


def _texts(value: Any) -> Iterable[str]:
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, dict | list):
            pending.extend(item.values() if isinstance(item, dict) else item)
        elif item not in (None, "") and not isinstance(item, bool):
            yield str(item)


class Scrubber:
    """Replaces secrets wherever they turn up: raw, URL-encoded, or escaped as JSON or Python would."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self.whole = set(secrets)
        forms = {form for secret in self.whole if len(secret) >= _SHORTEST_IN_TEXT for form in _forms(secret)}
        self.forms = sorted(forms, key=len, reverse=True)
        punctuated = [
            secret
            for secret in self.whole
            if _SHORTEST_IN_TEXT <= len(secret) <= 512 and not secret.isalnum()
        ]
        self.mixed = (
            re.compile("|".join(map(_any_encoding, punctuated)), re.IGNORECASE) if punctuated else None
        )
        self.long_forms = [form for form in self.forms if len(form) > _TELLING_PREFIX]

    def text(self, text: str) -> str:
        for form in self.forms:
            text = text.replace(form, MASK)
        if self.mixed:
            text = self.mixed.sub(MASK, text)
        for form in self.long_forms:  # Error messages often quote only the beginning of a long value.
            if form[:_TELLING_PREFIX] in text:
                first, *rest = text.split(form[:_TELLING_PREFIX])
                tail = form[_TELLING_PREFIX:]
                text = MASK.join([first, *(_after_shared_start(part, tail) for part in rest)])
        return text

    def value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.text(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if value is None or isinstance(value, bool):
            return value
        if str(value) in self.whole:
            return MASK
        return self.text(value) if isinstance(value, str) else value


def _any_encoding(secret: str) -> str:
    """Encoders differ over which characters they escape, so each may appear in any of its forms."""

    def forms(character: str) -> str:
        if character.isascii() and character.isalnum():
            return character
        percent = "".join(f"%(?:25)?{byte:02x}" for byte in character.encode("utf-8", "replace"))
        others = [
            rf"\\u{ord(character):04x}",
            f"&#x?0*(?:{ord(character)}|{ord(character):x});",
            *(["&amp;"] if character == "&" else []),
            *([r"\+", "%2b"] if character == " " else []),
        ]
        return f"(?>{percent}|{'|'.join(others)}|\\\\?{re.escape(character)})"

    return "".join(map(forms, secret))


def _after_shared_start(text: str, other: str) -> str:
    differing = (
        index for index, (ours, theirs) in enumerate(zip(text, other, strict=False)) if ours != theirs
    )
    return text[next(differing, len(other)) :]


def _forms(secret: str) -> set[str]:
    raw = secret.encode("utf-8", "backslashreplace")
    encoded = {quote(raw), quote(raw, safe=""), quote_plus(raw)}
    lowered = {re.sub("%[0-9A-F]{2}", lambda escape: escape[0].lower(), form) for form in encoded}
    escaped = {json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1], repr(secret)[1:-1]}
    as_bytes = {repr(raw)[2:-1], base64.b64encode(raw).decode().rstrip("=")}
    return {secret} | encoded | lowered | escaped | as_bytes
