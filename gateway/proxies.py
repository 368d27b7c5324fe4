"""Recovers the client's address and scheme from the headers that a reverse proxy adds."""

import contextlib
import ipaddress
from typing import Any
from urllib.parse import urlsplit

from executor.core.config import config, parse_networks

_TRUSTED_NETWORKS = parse_networks(config.trusted_proxies)
_PUBLIC_URL = urlsplit(config.public_url)
_MAX_HOPS = 32
IN_USE = bool(_TRUSTED_NETWORKS) or _PUBLIC_URL.scheme == "https"


def _is_trusted_proxy(text: str) -> bool:
    address = ipaddress.ip_address(text)
    address = getattr(address, "ipv4_mapped", None) or address
    return any(address in network for network in _TRUSTED_NETWORKS)


def apply_forwarded_headers(environ: dict[str, Any]) -> None:
    # Each proxy appends its client's address. The list is read from the right, up to the first address that
    # is not a trusted proxy, because that client may have forged everything before it.
    hops = [hop.strip() for hop in environ.get("HTTP_X_FORWARDED_FOR", "").split(",")[-_MAX_HOPS:]]
    with contextlib.suppress(ValueError):
        while hops and _is_trusted_proxy(environ["REMOTE_ADDR"]):
            environ["REMOTE_ADDR"] = str(ipaddress.ip_address(hops.pop().partition("%")[0]))
    # X-Forwarded-Proto is accepted from anyone, because a false one harms only its sender.
    scheme = environ.get("HTTP_X_FORWARDED_PROTO", "").partition(",")[0].strip().lower()
    if not scheme and environ.get("HTTP_HOST", "").lower() == _PUBLIC_URL.netloc.lower():
        scheme = _PUBLIC_URL.scheme
    if scheme == "https":
        environ["wsgi.url_scheme"] = "https"
