"""Keeps `writeOnly` arguments, and any other known secret, out of what is stored or shown."""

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
_MIN_LENGTH_IN_TEXT = 4
_REVEALING_PREFIX_LENGTH = 20  # This much of a longer secret is masked even if the rest does not follow.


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
    types = outline.all("type")
    expects_container = "object" in types or "array" in types or depth == 0
    is_misplaced_text = isinstance(value, str) and "string" not in types and expects_container
    is_unexpected = not outline.parts or is_misplaced_text
    if outline.secret or (is_unexpected and not checked) or depth > config.max_nesting:
        secrets.update(_scalars_as_text(value))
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


def _scalars_as_text(value: Any) -> Iterable[str]:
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
        self.secrets = set(secrets)
        forms = {
            form
            for secret in self.secrets
            if len(secret) >= _MIN_LENGTH_IN_TEXT
            for form in _encoded_forms(secret)
        }
        self.forms = sorted(forms, key=len, reverse=True)
        punctuated = [
            secret
            for secret in self.secrets
            if _MIN_LENGTH_IN_TEXT <= len(secret) <= 512 and not secret.isalnum()
        ]
        self.mixed_encodings = (
            re.compile("|".join(map(_pattern_for_any_encoding, punctuated)), re.IGNORECASE)
            if punctuated
            else None
        )
        self.long_forms = [form for form in self.forms if len(form) > _REVEALING_PREFIX_LENGTH]

    def text(self, text: str) -> str:
        for form in self.forms:
            text = text.replace(form, MASK)
        if self.mixed_encodings:
            text = self.mixed_encodings.sub(MASK, text)
        for form in self.long_forms:  # Error messages often quote only the beginning of a long value.
            if form[:_REVEALING_PREFIX_LENGTH] in text:
                first, *rest = text.split(form[:_REVEALING_PREFIX_LENGTH])
                tail = form[_REVEALING_PREFIX_LENGTH:]
                text = MASK.join([first, *(_remove_common_prefix(part, tail) for part in rest)])
        return text

    def value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.text(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        if value is None or isinstance(value, bool):
            return value
        if str(value) in self.secrets:
            return MASK
        return self.text(value) if isinstance(value, str) else value


def _pattern_for_any_encoding(secret: str) -> str:
    """Return a regular expression for the secret in which each character may be escaped or not.

    Encoders differ over which characters they escape.
    """

    return "".join(map(_pattern_for_character, secret))


def _pattern_for_character(character: str) -> str:
    if character.isascii() and character.isalnum():
        return character
    code_point = ord(character)
    alternatives = [
        "".join(
            f"%(?:25)?{byte:02x}" for byte in character.encode("utf-8", "replace")
        ),  # URL, once or twice.
        rf"\\u{code_point:04x}",  # JSON.
        f"&#x?0*(?:{code_point}|{code_point:x});",  # HTML.
    ]
    if character == "&":
        alternatives.append("&amp;")
    if character == " ":
        alternatives += [r"\+", "%2b"]
    alternatives.append(rf"\\?{re.escape(character)}")
    return f"(?>{'|'.join(alternatives)})"


def _remove_common_prefix(text: str, other: str) -> str:
    for index, (character, other_character) in enumerate(zip(text, other, strict=False)):
        if character != other_character:
            return text[index:]
    return text[len(other) :]


def _encoded_forms(secret: str) -> set[str]:
    """Return the secret as it is, and as URLs, JSON, Python's repr and base64 would write it."""
    raw = secret.encode("utf-8", "backslashreplace")
    encoded = {quote(raw), quote(raw, safe=""), quote_plus(raw)}
    lowered = {re.sub("%[0-9A-F]{2}", lambda escape: escape[0].lower(), form) for form in encoded}
    escaped = {json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1], repr(secret)[1:-1]}
    as_bytes = {repr(raw)[2:-1], base64.b64encode(raw).decode().rstrip("=")}
    return {secret} | encoded | lowered | escaped | as_bytes
