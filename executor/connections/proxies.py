"""A connection's HTTP proxy: its address, and the requests that it is sent."""

import base64
import re
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import httpcore2

from executor.connections import addresses
from executor.connections.open_connection import OpenConnection
from executor.core.errors import Failure

# A user needs a password, because a token in the user's place would be shown.
_PROXY_URL = re.compile(r"http://(?:(?P<user>[^:/?#\[\]]*):(?P<password>[^/?#]+)@)?(?P<server>[^@/?#]+)/?")


class Proxy(NamedTuple):
    host: str
    port: int


def url_problem(url: str) -> str | None:
    """Returns why this URL may not be saved as a proxy, or None if it may."""
    parts = _PROXY_URL.fullmatch(url)
    if parts is None:
        return (
            "Must be http://host:port or http://user:password@host:port, with / and ? in a password as %2F and %3F. "
            "Such a proxy carries https too. One that is itself reached by https or SOCKS is not supported."
        )
    return addresses.http_url_problem(f"http://{parts['server']}")


def proxy_of(connection: OpenConnection) -> Proxy | None:
    if connection.address.proxy is None:
        return None
    parts = urlsplit(f"//{connection.address.proxy.removeprefix('http://').rpartition('@')[2]}")
    return Proxy(parts.hostname or "", parts.port or 80)


def authorization(url: str | None) -> str | None:
    """Returns the Proxy-Authorization header for the user and password in a proxy's URL."""
    parts = _PROXY_URL.fullmatch(url or "")
    if parts is None or parts["password"] is None:
        return None
    return "Basic " + base64.b64encode(unquote(f"{parts['user']}:{parts['password']}").encode()).decode()


def tunnel_request(connection: OpenConnection, origin: httpcore2.Origin) -> httpcore2.Request:
    """Asks for a tunnel to an https origin. It holds none of the credentials that are meant for the origin."""
    authority = _authority(origin)
    headers = [(b"Host", authority), (b"User-Agent", b"toolcrib")]
    return httpcore2.Request("CONNECT", _url(origin, authority), headers=_authorized(connection, headers))


def forwarded(connection: OpenConnection, request: httpcore2.Request) -> httpcore2.Request:
    """Returns a plain HTTP request as a proxy takes it. Most proxies refuse to tunnel to a port other than 443."""
    origin = request.url.origin
    url = _url(origin, b"http://" + _authority(origin).removesuffix(b":80") + request.url.target)
    headers = _authorized(connection, request.headers)
    return httpcore2.Request(request.method, url, headers=headers, content=request.stream)


def refusal(connection: OpenConnection, status: int) -> Failure:
    if status >= 500:
        return connection.unreachable(f"The proxy could not reach it, and answered HTTP {status}.")
    advice = (
        "Check the user and password in proxy."
        if status in (401, 407)
        else "It may not allow this host or port."
    )
    return connection.misconfigured(f"its proxy answered HTTP {status}. {advice}")


def _authority(origin: httpcore2.Origin) -> bytes:
    return (b"[%b]:%d" if b":" in origin.host else b"%b:%d") % (origin.host, origin.port)


def _url(origin: httpcore2.Origin, target: bytes) -> httpcore2.URL:
    return httpcore2.URL(scheme=origin.scheme, host=origin.host, port=origin.port, target=target)


def _authorized(connection: OpenConnection, headers: list[tuple[bytes, bytes]]) -> list[tuple[bytes, bytes]]:
    if connection.credential.proxy_authorization is None:
        return headers
    others = [pair for pair in headers if pair[0].lower() != b"proxy-authorization"]
    return [*others, (b"Proxy-Authorization", connection.credential.proxy_authorization.encode())]
