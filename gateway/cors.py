"""Decides which web pages may use /mcp, and gives browsers the headers that let them."""

from urllib.parse import urlsplit

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.http.request import validate_host

from executor.core.errors import Failure

_PREFLIGHT_SECONDS = 600


def headers_for(request: HttpRequest) -> dict[str, str]:
    """Returns the CORS headers of the reply. Refuses a page on another host, even if ALLOWED_HOSTS has a wildcard."""
    origin = request.META.get("HTTP_ORIGIN")
    if origin is None:
        return {}
    try:
        host = urlsplit(origin).hostname or ""
    except ValueError:
        host = ""
    if ":" in host:
        host = f"[{host}]"  # ALLOWED_HOSTS lists an IPv6 address in brackets.
    if not validate_host(host, [allowed for allowed in settings.ALLOWED_HOSTS if allowed != "*"]):
        raise Failure(
            "forbidden", "Requests from this Origin are refused. Add its host to TOOLCRIB_ALLOWED_HOSTS."
        )
    return {
        "Access-Control-Allow-Origin": origin,
        "Access-Control-Expose-Headers": "Mcp-Session-Id, Retry-After, WWW-Authenticate",
        "Vary": "Origin",
    }


def preflight_response(request: HttpRequest, method: str = "POST") -> HttpResponse:
    """Allows any header, because clients send headers of their own and these routes read no cookie."""
    headers = {
        "Access-Control-Allow-Methods": method,
        "Access-Control-Allow-Headers": request.META.get("HTTP_ACCESS_CONTROL_REQUEST_HEADERS", ""),
        "Access-Control-Max-Age": str(_PREFLIGHT_SECONDS),
    }
    return HttpResponse(status=204, headers=headers)
