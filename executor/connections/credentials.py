"""Which parts of a connection's fields are secret."""

import base64
import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import quote, unquote

HIDDEN = "***"  # Shown in place of a secret. Sent back, it means "keep the stored one".
MAPS = ("secret_headers", "secret_query")

# The password of user:password@host, or of ?password=.
# The last @ before the path ends it, as people leave theirs unescaped.
_URL_SECRET = re.compile(
    r"(?P<before>^[^:/]+://[^:/?\[]*:)(?P<secret>[^/?]+)(?=@)|(?P<key>[?&]\w*(?:password|secret)=)(?P<value>[^&]+)"
)


def replace_secrets(fields: dict[str, Any], replace: Callable[[str, str], str]) -> dict[str, Any]:
    """A copy in which each secret has been passed through `replace(place, secret)`."""
    replaced = dict(fields)
    for name in MAPS:
        if name in fields:
            replaced[name] = {key: replace(f"{name}.{key}", secret) for key, secret in fields[name].items()}
    if fields.get("api_key"):
        replaced["api_key"] = replace("api_key", fields["api_key"])

    def in_url(found: re.Match[str]) -> str:
        place = "url.password" if found["before"] else f"url.{found['key'][1:-1]}"
        secret = replace(place, unquote(found["secret"] or found["value"]))
        return (found["before"] or found["key"]) + (
            secret if is_placeholder(secret) else quote(secret, safe="")
        )

    if fields.get("url"):
        replaced["url"] = _URL_SECRET.sub(in_url, fields["url"])
    return replaced


def is_placeholder(text: str) -> bool:
    return text == HIDDEN or re.fullmatch(r"\$\{\w+\}", text) is not None


def secrets_of(fields: dict[str, Any]) -> dict[str, str]:
    found: dict[str, str] = {}
    replace_secrets(fields, found.setdefault)
    return found


def hide_secrets(fields: dict[str, Any]) -> dict[str, Any]:
    return replace_secrets(fields, lambda place, secret: HIDDEN)


def telling_parts(secret: str) -> Iterator[str]:
    """An upstream that echoes a credential often quotes only part of it."""
    yield secret
    scheme, _, token = secret.partition(" ")
    yield token.strip()
    yield from re.findall(r"[\w-]+=\"?([^;,\"\s]{8,})", secret)  # The values in a cookie.
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            user, _, password = base64.b64decode(token).decode().partition(":")
            yield password or user
