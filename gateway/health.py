from django.http import HttpRequest, HttpResponse

from executor.catalog import current_catalog
from gateway import http


def healthz(request: HttpRequest) -> HttpResponse:
    return http.json_response('{"ok":true}')


def readyz(request: HttpRequest) -> HttpResponse:
    """Calls need the database. They go on without Redis."""
    try:
        current_catalog()
    except Exception as error:
        return http.failure_response(http.as_failure(error))
    return healthz(request)
