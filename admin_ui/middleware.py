import secrets
from collections.abc import Callable

from django.http import HttpRequest, HttpResponseBase

View = Callable[[HttpRequest], HttpResponseBase]

_POLICY = (
    "default-src 'self'; img-src 'self' data:; object-src 'none'; "
    "base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)


def browser_protections(get_response: View) -> View:
    def middleware(request: HttpRequest) -> HttpResponseBase:
        request.get_host()  # Refuses a foreign Host, which is how a web page would reach a loopback server.
        nonce = request.META["STYLE_NONCE"] = secrets.token_urlsafe(16)  # For CodeMirror's style sheet.
        response = get_response(request)
        # Swagger UI styles its elements inline.
        styles = "'unsafe-inline'" if request.path == "/api/docs" else f"'nonce-{nonce}'"
        response["Content-Security-Policy"] = f"{_POLICY}; style-src 'self' {styles}"
        response.setdefault("Cache-Control", "no-store")
        return response

    return middleware
