"""Finds, hides and replaces the secrets in a connection."""

import base64
import contextlib
import re
from collections.abc import Callable, Iterable, Iterator
from urllib.parse import quote, unquote

HIDDEN = "***"  # This is shown in place of a secret. Sent back, it means "keep the stored one".

# Takes the place of a secret, such as "secret_headers.Authorization", and the secret. Returns its replacement.
Replacer = Callable[[str, str], str]

# The password of user:password@host, or of ?password=.
# The last @ before the path ends it, as people leave theirs unescaped.
_URL_SECRET = re.compile(
    r"(?P<before>^[^:/]+://[^:/?\[]*:)(?P<secret>[^/?]+)(?=@)|(?P<key>[?&]\w*(?:password|secret)=)(?P<value>[^&]+)"
)


def _before_secret(match: re.Match[str]) -> str:
    return match["before"] or match["key"]


def _secret_in(match: re.Match[str]) -> str:
    return match["secret"] or match["value"]


def replace_url_secrets(url: str, replace: Replacer, field: str = "url") -> str:
    """Passes each secret in the URL through `replace`, which sees and returns it without percent-encoding."""

    def substitute(match: re.Match[str]) -> str:
        place = f"{field}.password" if match["before"] else f"{field}.{match['key'].strip('?&=')}"
        secret = replace(place, unquote(_secret_in(match)))
        return _before_secret(match) + (secret if is_placeholder(secret) else quote(secret, safe=""))

    return _URL_SECRET.sub(substitute, url)


def hide_url_secrets(url: str) -> str:
    return replace_url_secrets(url, lambda place, secret: HIDDEN)


def url_secrets(url: str) -> tuple[str, ...]:
    """Returns the secrets in the URL, in order and as they are written."""
    return tuple(map(_secret_in, _URL_SECRET.finditer(url)))


def restore_url_secrets(hidden_url: str, secrets: Iterable[str]) -> str:
    """Undoes `hide_url_secrets`, given what `url_secrets` returned."""
    remaining = iter(secrets)
    return _URL_SECRET.sub(
        lambda match: _before_secret(match) + next(remaining, _secret_in(match)), hidden_url
    )


def is_placeholder(text: str) -> bool:
    """Whether the text stands for a secret, as *** or ${VARIABLE} does."""
    return text == HIDDEN or re.fullmatch(r"\$\{\w+\}", text) is not None


def sensitive_parts(secret: str) -> Iterator[str]:
    """Yields the secret and each part of it to mask, since an upstream often echoes only a part."""
    yield secret
    scheme, _, token = secret.partition(" ")
    yield token.strip()
    yield from re.findall(r"[\w-]+=\"?([^;,\"\s]{8,})", secret)  # These are the values in a cookie.
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            user, _, password = base64.b64decode(token).decode().partition(":")
            yield password or user
