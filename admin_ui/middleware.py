from django.http import HttpRequest, HttpResponseBase

from gateway.middleware import View

_POLICY = (
    "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)


def browser_protections(get_response: View) -> View:
    def middleware(request: HttpRequest) -> HttpResponseBase:
        response = get_response(request)
        # Swagger UI styles its elements inline.
        extra = "; style-src 'self' 'unsafe-inline'" if request.path == "/api/docs" else ""
        response["Content-Security-Policy"] = _POLICY + extra
        response.setdefault("Cache-Control", "no-store")
        return response

    return middleware
