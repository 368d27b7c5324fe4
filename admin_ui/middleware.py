from collections.abc import Callable

from django.http import HttpRequest, HttpResponseBase

View = Callable[[HttpRequest], HttpResponseBase]

_POLICY = (
    "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)


def browser_protections(get_response: View) -> View:
    def middleware(request: HttpRequest) -> HttpResponseBase:
        request.get_host()  # Refuses a foreign Host, which is how a web page would reach a loopback server.
        response = get_response(request)
        # Swagger UI styles its elements inline.
        extra = "; style-src 'self' 'unsafe-inline'" if request.path == "/api/docs" else ""
        response["Content-Security-Policy"] = _POLICY + extra
        response.setdefault("Cache-Control", "no-store")
        return response

    return middleware
