"""What a request was like before a proxy passed it on."""

import contextlib
import ipaddress
from typing import Any
from urllib.parse import urlsplit

from executor.core.config import config, parse_networks

_PROXIES = parse_networks(config.trusted_proxies)
_PUBLIC = urlsplit(config.public_url)
IN_USE = bool(_PROXIES) or _PUBLIC.scheme == "https"


def _is_proxy(text: str) -> bool:
    address = ipaddress.ip_address(text)
    address = getattr(address, "ipv4_mapped", None) or address
    return any(address in network for network in _PROXIES)


def apply_forwarded_headers(environ: dict[str, Any]) -> None:
    # Each proxy adds its client on the right. What is left of a stranger may be that stranger's invention.
    hops = [hop.strip() for hop in environ.get("HTTP_X_FORWARDED_FOR", "").split(",")[-32:]]
    with contextlib.suppress(ValueError):
        while hops and _is_proxy(environ["REMOTE_ADDR"]):
            environ["REMOTE_ADDR"] = str(ipaddress.ip_address(hops.pop().partition("%")[0]))
    # Anyone is believed about the scheme, since a lie harms only the liar.
    said = environ.get("HTTP_X_FORWARDED_PROTO", "").partition(",")[0].strip().lower()
    if (
        said or (environ.get("HTTP_HOST", "").lower() == _PUBLIC.netloc.lower() and _PUBLIC.scheme)
    ) == "https":
        environ["wsgi.url_scheme"] = "https"
