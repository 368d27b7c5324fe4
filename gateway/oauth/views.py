"""The OAuth routes that a client calls itself. The one that a person sees is the consent page."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from django.http import HttpRequest, HttpResponse
from django.views.decorators.csrf import csrf_exempt

from executor.core.errors import Failure
from executor.limits import rate_limits
from executor.limits.rate_limits import Limit, Rate
from gateway import cors, http
from gateway.oauth import addresses, clients
from registry import jsontext

if TYPE_CHECKING:
    from gateway.oauth.server import Server

View = Callable[..., HttpResponse]

REGISTRATIONS = Rate(60, "minute")  # This is for each network address.


def _route(method: str) -> Callable[[View], View]:
    """Lets any web page call the view, which is safe because it reads no cookie. Errors take OAuth's form."""

    def decorate(view: View) -> View:
        @csrf_exempt
        @functools.wraps(view)
        def wrapper(request: HttpRequest, **arguments: Any) -> HttpResponse:
            try:
                if request.method == "OPTIONS":
                    response = cors.preflight_response(request, method)
                elif request.method == method:
                    response = view(request, **arguments)
                else:
                    response = _error_response(Failure("method_not_allowed", f"Use {method} here."))
                    response["Allow"] = method
            except Exception as error:
                response = _error_response(http.as_failure(error))
            response["Access-Control-Allow-Origin"] = "*"
            return response

        return wrapper

    return decorate


def _error_response(failure: Failure) -> HttpResponse:
    is_temporary = failure.status == 429 or failure.status >= 500
    error = "temporarily_unavailable" if is_temporary else "invalid_request"
    body = jsontext.dumps({"error": error, "error_description": failure.message})
    return http.json_response(body, failure.status, failure)


def server_for(request: HttpRequest) -> "Server":
    """Raises a Failure unless the request came over HTTPS or loopback, as OAuth demands."""
    from authlib.common.security import is_secure_transport

    from gateway.oauth.server import Server

    if not is_secure_transport(request.build_absolute_uri("/")):
        raise Failure(
            "forbidden",
            "Signing in from an MCP client needs HTTPS, except on localhost. "
            "Serve Toolcrib over HTTPS and set TOOLCRIB_PUBLIC_URL, or give the client an API key.",
        )
    return Server(request)


def _check_body(request: HttpRequest) -> None:
    if int(request.META.get("CONTENT_LENGTH") or 0) > clients.MAX_METADATA_BYTES:
        raise Failure("too_large", f"The request is larger than {clients.MAX_METADATA_BYTES:,} bytes.")
    http.read_text(request)


def _check_form(request: HttpRequest) -> None:
    _check_body(request)
    if (
        request.content_type != "application/x-www-form-urlencoded"
        or http.read_text(request).count("&") > 100
    ):
        raise Failure("bad_json", "Send at most 100 parameters, as application/x-www-form-urlencoded.")


@_route("GET")
def resource_metadata(request: HttpRequest, path: str = "mcp") -> HttpResponse:
    """Answers for any name that a toolset could have, so that a stranger does not learn which exist."""
    if addresses.toolset_at(f"/{path}") is None:
        raise Failure("not_found", "Only /mcp and /mcp/TOOLSET take OAuth tokens.")
    return http.json_response(jsontext.dumps(addresses.resource_metadata(request, f"/{path}")))


@_route("GET")
def server_metadata(request: HttpRequest) -> HttpResponse:
    return http.json_response(jsontext.dumps(addresses.server_metadata(request)))


@_route("POST")
def register(request: HttpRequest) -> HttpResponse:
    if not rate_limits.admit([Limit(f"oauth-register:{http.address_of(request)}", REGISTRATIONS)]).admitted:
        raise Failure(
            "rate_limited", "Too many registrations from this address. Wait a minute.", retry_after=60
        )
    _check_body(request)
    http.parse_body(http.read_text(request))  # This names the place of a mistake, and bounds the nesting.
    return server_for(request).create_endpoint_response("client_registration", request)


@_route("POST")
def token(request: HttpRequest) -> HttpResponse:
    _check_form(request)
    return server_for(request).create_token_response(request)


@_route("POST")
def revoke(request: HttpRequest) -> HttpResponse:
    _check_form(request)
    return server_for(request).create_endpoint_response("revocation", request)
