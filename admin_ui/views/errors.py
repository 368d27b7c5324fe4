"""Errors that no view answers. Programs get the error contract, and people a page."""

from django.core.exceptions import DisallowedHost, RequestDataTooBig
from django.db import Error as DatabaseError
from django.http import HttpRequest, HttpResponse
from django.utils.deprecation import MiddlewareMixin

from admin_ui.views.pages import failure_page, is_htmx_request
from executor.core.config import config
from executor.core.errors import Failure, internal_failure
from gateway.http import as_failure, failure_response


def _answer(request: HttpRequest, failure: Failure) -> HttpResponse:
    for_a_person = "text/html" in request.headers.get("Accept", "") and not request.path.startswith("/api/")
    return (
        failure_page(request, failure)
        if for_a_person or is_htmx_request(request)
        else failure_response(failure)
    )


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    if isinstance(exception, DisallowedHost):
        message = "This server does not answer to that host name. Add it to TOOLCRIB_ALLOWED_HOSTS."
        return failure_response(Failure("bad_request", message))
    if isinstance(exception, RequestDataTooBig):
        return _answer(
            request, Failure("too_large", f"The request is larger than {config.max_request_bytes:,} bytes.")
        )
    return _answer(request, Failure("bad_request", "The request is malformed."))


def no_such_address(request: HttpRequest, exception: Exception) -> HttpResponse:
    advice = (
        "Leave out the slash at its end." if request.path.endswith("/") else "/api/docs lists the routes."
    )
    return _answer(request, Failure("not_found", f"There is nothing at this address. {advice}"))


def server_error(request: HttpRequest) -> HttpResponse:
    return _answer(request, internal_failure())


class DatabaseFailures(MiddlewareMixin):
    """A database that is down is no fault of Toolcrib's, and worth trying again."""

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if not isinstance(error, DatabaseError):
            return None
        vars(request).pop("actor", None)  # Their menu would ask the database again.
        return _answer(request, as_failure(error))


def expired_form(request: HttpRequest, reason: str = "") -> HttpResponse:
    return _answer(
        request, Failure("forbidden", f"The form was not accepted. Go back and reload it. ({reason})")
    )
