"""Adds the checks and headers that protect a person's browser."""

import secrets
from collections.abc import Callable

from django.http import HttpRequest, HttpResponseBase

View = Callable[[HttpRequest], HttpResponseBase]

_CONTENT_SECURITY_POLICY = (
    "default-src 'self'; img-src 'self' data:; media-src data:; object-src 'none'; "
    "base-uri 'none'; frame-ancestors 'none'"
)
# A view sets this key of `request.META` if its form is answered by a redirect to another site. Chromium holds
# every further redirect to form-action too, and where that site sends the browser next cannot be known.
FORM_LEAVES_SITE = "TOOLCRIB_FORM_LEAVES_SITE"
# A client in a web page opens these in a popup. Any of them, even a redirect, could cut its tie to that page.
_POPUP_PATHS = ("/oauth/authorize", "/sign-in")


def browser_protections(get_response: View) -> View:
    def middleware(request: HttpRequest) -> HttpResponseBase:
        # This raises for an unknown Host, which is how a hostile web page would reach a server on loopback.
        request.get_host()
        nonce = secrets.token_urlsafe(16)
        request.META["STYLE_NONCE"] = nonce  # CodeMirror needs it for the style sheet that it adds.
        response = get_response(request)
        # Swagger UI styles its elements inline.
        styles = "'unsafe-inline'" if request.path == "/api/docs" else f"'nonce-{nonce}'"
        forms = "" if request.META.get(FORM_LEAVES_SITE) else "form-action 'self'; "
        response["Content-Security-Policy"] = f"{_CONTENT_SECURITY_POLICY}; {forms}style-src 'self' {styles}"
        if request.path.startswith(_POPUP_PATHS):
            response["Cross-Origin-Opener-Policy"] = "unsafe-none"
        response.setdefault("Cache-Control", "no-store")
        return response

    return middleware
