"""Converts the form for a connection to its document, and back without the secrets that were typed."""

import re
from typing import Any, NamedTuple

from django.http import QueryDict

from executor.connections.credentials import HIDDEN
from executor.connections.kinds.base import ConnectionField, ConnectionKind
from executor.core.errors import Detail, mistake, printable
from executor.schemas.builders import Schema

# A refused form shows this for a secret that was typed. `HIDDEN` would not do, since it keeps the stored one.
TYPE_AGAIN = "TYPE-AGAIN"
_PLACEHOLDER = rf"(?:{TYPE_AGAIN}|{re.escape(HIDDEN)})"
# This finds a password that is still in an address because that is malformed, or is written as key=value.
_UNHIDDEN_PASSWORD = re.compile(rf":(?!//|{_PLACEHOLDER}@).*@|password\s*=(?!{_PLACEHOLDER})", re.IGNORECASE)


class ConnectionForm(NamedTuple):
    document: dict[str, Any]  # The API would be sent this.
    mistakes: list[Detail]
    shown: dict[str, Any]  # The form shows this if it is refused.
    lost_secrets: list[str]  # These are the places that `shown` leaves to be typed again.


def read_form(form: QueryDict, kind: ConnectionKind) -> ConnectionForm:
    document: dict[str, Any] = {"kind": kind.name, "owner": form.get("owner", "").strip() or None}
    mistakes: list[Detail] = []
    for name, field in kind.fields.items():
        text = form.get(name, "").strip()
        if field.parts:
            document[name] = _read_parts(form, name, field)
        elif field.is_object:
            document[name] = _read_lines(name, text, field.separator, mistakes)
        elif field.is_boolean:
            document[name] = name in form
        else:
            document[name] = text or None
    secrets = {printable(place, 100): secret for place, secret in kind.secrets(document).items()}
    if not mistakes:
        mistakes = [
            mistake(place, f"Type this secret in place of {TYPE_AGAIN}.")
            for place, secret in secrets.items()
            if TYPE_AGAIN in secret
        ]
    shown = kind.replace_secrets(document, lambda place, secret: HIDDEN if secret == HIDDEN else TYPE_AGAIN)
    lost = [place for place, secret in secrets.items() if secret != HIDDEN]
    for name in kind.url_fields:
        if _UNHIDDEN_PASSWORD.search(shown.get(name) or ""):
            shown[name] = TYPE_AGAIN
            lost.append(name)
    return ConnectionForm(document, mistakes, shown | {"name": form.get("name", "")}, lost)


def _read_parts(form: QueryDict, field_name: str, field: ConnectionField) -> dict[str, str] | None:
    """Reads the inputs named FIELD.PART. A stored secret does not count as having filled them in."""
    parts = {key: text for key in field.parts if (text := form.get(f"{field_name}.{key}", "").strip())}
    is_filled_in = any(_is_entry(text, field.parts[key]) for key, text in parts.items())
    return parts if is_filled_in else None


def _is_entry(text: str, schema: Schema) -> bool:
    """A choice counts only if it departs from a stated default."""
    return text != schema.get("default", text) if "enum" in schema else text != HIDDEN


def _read_lines(field_name: str, text: str, separator: str, mistakes: list[Detail]) -> dict[str, str]:
    """Reads an object that is written with one name and value on each line."""
    values = {}
    for number, line in enumerate(text.splitlines(), 1):
        name, found, value = line.partition(separator)
        if found:
            values[name.strip()] = value.strip()
        elif line.strip():  # The whole line may be a secret.
            values[f"Name-{number}"] = TYPE_AGAIN
            mistakes.append(
                mistake(field_name, f"Write each on its own line, as name{separator}value.", number)
            )
    return values
