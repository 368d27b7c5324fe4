"""Which addresses a client may have a person's browser sent back to."""

import re
from urllib.parse import SplitResult, urlsplit

MAX_REDIRECT_URIS = 20
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")
# A browser acts on these itself, or hands them to something that is not the client.
_REFUSED_SCHEME = re.compile(
    "about|blob|data|file|filesystem|ftp|intent|javascript|mailto|sms|tel|vbscript|view-source|wss?"
)
# Browsers and Python disagree about the host of an address with a backslash, so only these are taken.
_URI_CHARACTERS = re.compile(r"[\w.~:/?\[\]@!$&'()*+,;=%-]{1,1000}", re.ASCII)
_HOST_AND_PORT = re.compile(r"([\w.-]+|\[[0-9a-fA-F:]+\])(:[0-9]+)?", re.ASCII)


def _split(uri: str) -> SplitResult | None:
    """Returns None unless this is an absolute address with no fragment and no user."""
    try:
        parts = urlsplit(uri)
        is_valid = _URI_CHARACTERS.fullmatch(uri) and parts.scheme and parts.port != 0
    except ValueError:
        return None
    needs_host = parts.netloc or parts.scheme in ("http", "https")
    return parts if is_valid and (not needs_host or _HOST_AND_PORT.fullmatch(parts.netloc)) else None


def _is_loopback(parts: SplitResult) -> bool:
    return parts.scheme == "http" and parts.hostname in _LOOPBACK_HOSTS


def is_allowed(uri: str) -> bool:
    """Allows HTTPS, HTTP to the person's own machine, and an app's own scheme such as cursor://."""
    parts = _split(uri)
    if parts is None or _REFUSED_SCHEME.fullmatch(parts.scheme):
        return False
    return parts.scheme != "http" or _is_loopback(parts)


def matches(requested: str, registered: str) -> bool:
    """They must be equal, except that a program on the person's machine may listen on any port (RFC 8252)."""
    if requested == registered:
        return True
    asked, known = _split(requested), _split(registered)
    if not (asked and known and _is_loopback(asked) and _is_loopback(known)):
        return False
    return (asked.hostname, asked.path, asked.query) == (known.hostname, known.path, known.query)


def is_site(uri: str) -> bool:
    """Only an allowed address on the web has a proven owner. Any program can listen on a port or claim a scheme."""
    parts = urlsplit(uri)
    return parts.scheme == "https" and parts.hostname not in _LOOPBACK_HOSTS


def destination(uri: str) -> str:
    """Says, for the consent page, who receives what is sent to an allowed address."""
    parts = urlsplit(uri)
    if is_site(uri):
        return f"The site {parts.netloc}"
    if parts.scheme in ("http", "https"):
        return "A program on this computer"
    return f"The app on this computer that opens {parts.scheme}: links"
