"""Handles the errors that no view catches. A program gets the JSON error, and a person gets a page."""

from django.conf import settings
from django.core.exceptions import DisallowedHost, RequestDataTooBig
from django.db import Error as DatabaseError
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils.deprecation import MiddlewareMixin

from admin_ui.forms.signed_out import answer_signed_out
from admin_ui.views import account
from admin_ui.views.pages import failure_page, is_htmx_request
from executor.catalog.lookup import current_catalog
from executor.core.config import config
from executor.core.errors import Failure, internal_failure
from gateway.http import as_failure, failure_response


def _error_response(request: HttpRequest, failure: Failure) -> HttpResponse:
    wants_html = "text/html" in request.headers.get("Accept", "") and not request.path.startswith("/api/")
    if wants_html or is_htmx_request(request):
        return failure_page(request, failure)
    return failure_response(failure)


def bad_request(request: HttpRequest, exception: Exception) -> HttpResponse:
    if isinstance(exception, DisallowedHost):
        message = "This server does not answer to that host name. Add it to TOOLCRIB_ALLOWED_HOSTS."
        return failure_response(Failure("bad_request", message))
    if isinstance(exception, RequestDataTooBig):
        return _error_response(
            request, Failure("too_large", f"The request is larger than {config.max_request_bytes:,} bytes.")
        )
    return _error_response(request, Failure("bad_request", "The request is malformed."))


def not_found(request: HttpRequest, exception: Exception) -> HttpResponse:
    advice = (
        "Leave out the slash at its end." if request.path.endswith("/") else "/api/docs lists the routes."
    )
    return _error_response(request, Failure("not_found", f"There is nothing at this address. {advice}"))


def server_error(request: HttpRequest) -> HttpResponse:
    return _error_response(request, internal_failure())


class DatabaseFailures(MiddlewareMixin):
    """Reports a database error as an outage that is worth retrying, instead of as an internal error."""

    def process_view(self, request: HttpRequest, *_: object) -> HttpResponse | None:
        """Finds an outage at once. Django's pool hides a refused connection, and waits out its whole timeout."""
        reads_database = request.method == "POST" or settings.SESSION_COOKIE_NAME in request.COOKIES
        if reads_database and not request.path.startswith(("/api/", "/mcp")):  # Those begin with this anyway.
            try:
                current_catalog()
            except DatabaseError as error:
                return self.process_exception(request, error)
        return None

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        if not isinstance(error, DatabaseError):
            return None
        # With an actor, the error page would show the menu, which queries the database again.
        vars(request).pop("actor", None)
        return _error_response(request, as_failure(error))


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    """Nearly always the page was opened before a sign-in that has since ended, or been replaced."""
    if request.path == reverse("sign-in"):
        return account.sign_in_again(request)
    if not request.user.is_authenticated:
        return answer_signed_out(request, wants_fragment=is_htmx_request(request))
    message = f"Nothing was done, because the form is out of date. Go back and reload it. ({reason})"
    return _error_response(request, Failure("forbidden", message))
