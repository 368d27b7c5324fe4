"""The addresses by which an MCP client finds out how to sign in, and those that a token can be for."""

import re
from typing import Any
from urllib.parse import urlsplit

from django.http import HttpRequest

from executor.core.config import config
from registry.names import ROLE_NAME

RESOURCE_METADATA = "/.well-known/oauth-protected-resource"
CLIENT_AUTH_METHODS = ["none", "client_secret_basic", "client_secret_post"]
GRANT_TYPES = ["authorization_code", "refresh_token"]

_MCP_PATH = re.compile(rf"/mcp(?:/(?P<toolset>{ROLE_NAME.pattern}))?/?")
_PLAIN_QUERY = re.compile(r"[\w=&%.~+-]{1,200}", re.ASCII)  # It is safe within a quoted header value.


def site_of(request: HttpRequest) -> str:
    """Returns this installation's address, which is also its name as an issuer. It works on the fast path too."""
    scheme, host = request.META.get("wsgi.url_scheme", "http"), request.META.get("HTTP_HOST", "")
    return config.public_url.rstrip("/") or f"{scheme}://{host}"


def toolset_at(path: str) -> str | None:
    """Returns the NAME of /mcp/NAME, an empty string for /mcp, and None for any other path."""
    match = _MCP_PATH.fullmatch(path)
    return (match["toolset"] or "") if match else None


def toolset_of_resource(request: HttpRequest, resource: str) -> str | None:
    """Like `toolset_at`, for a whole address. Its query only picks a mode, so it is no part of the binding."""
    site = urlsplit(site_of(request))
    try:
        parts = urlsplit(resource)
    except ValueError:
        return None
    is_ours = (parts.scheme, parts.netloc.lower()) == (site.scheme, site.netloc.lower())
    return toolset_at(parts.path.removeprefix(site.path)) if is_ours and not parts.fragment else None


def _query_of(request: HttpRequest) -> str:
    query = request.META.get("QUERY_STRING", "")
    return f"?{query}" if _PLAIN_QUERY.fullmatch(query) else ""


def challenge(request: HttpRequest) -> str:
    """Returns the WWW-Authenticate header of a 401 from an MCP address."""
    path = request.META["PATH_INFO"]
    if toolset_at(path) is None:
        return "Bearer"
    error = 'error="invalid_token", ' if "HTTP_AUTHORIZATION" in request.META else ""
    return (
        f'Bearer {error}resource_metadata="{site_of(request)}{RESOURCE_METADATA}{path}{_query_of(request)}"'
    )


def resource_metadata(request: HttpRequest, path: str) -> dict[str, Any]:
    """Follows RFC 9728. A client compares `resource` with the whole address that its user typed."""
    site = site_of(request)
    return {
        "resource": f"{site}{path}{_query_of(request)}",
        "resource_name": "Toolcrib",
        "authorization_servers": [site],
        "bearer_methods_supported": ["header"],
    }


def server_metadata(request: HttpRequest) -> dict[str, Any]:
    """Follows RFC 8414."""
    site = site_of(request)
    return {
        "issuer": site,
        "authorization_endpoint": f"{site}/oauth/authorize",
        "token_endpoint": f"{site}/oauth/token",
        "registration_endpoint": f"{site}/oauth/register",
        "revocation_endpoint": f"{site}/oauth/revoke",
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": GRANT_TYPES,
        "code_challenge_methods_supported": ["S256"],
        "token_endpoint_auth_methods_supported": CLIENT_AUTH_METHODS,
        "revocation_endpoint_auth_methods_supported": CLIENT_AUTH_METHODS,
        "client_id_metadata_document_supported": True,
        "authorization_response_iss_parameter_supported": True,
    }
