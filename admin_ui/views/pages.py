"""What all pages share: the signed-in person, error pages, query parameters, downloads and pagination."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from django.contrib import messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_http_methods

from admin_ui.forms.confirmations import Confirmation
from admin_ui.forms.signed_out import answer_signed_out
from admin_ui.forms.submissions import act_once
from administration.changes import Severity
from administration.impact.report import Impact, assessing
from executor.core.errors import Failure
from registry.identity import PERMISSIONS, Identity
from registry.models import Approval, Caller
from registry.models.approvals import PENDING

PAGE_SIZE = 50


class PageRequest(HttpRequest):
    """A request with the attributes that `@page` adds for views and templates."""

    actor: Identity
    may: dict[str, bool]  # This tells, for each permission, whether the actor has it for any owner.
    may_everywhere: dict[str, bool]
    pending_approvals: QuerySet[Approval]
    confirmation: Confirmation  # This and `impact` are set only for a POST.
    impact: Impact


View = Callable[..., HttpResponseBase]


def page(*methods: str) -> Callable[[View], View]:
    """Makes a view require sign-in, accept only these methods (GET by default), and show a Failure as a page."""

    def decorate(view: View) -> View:
        @require_http_methods(list(methods or ("GET",)))
        @functools.wraps(view)
        def wrapper(request: Any, **arguments: Any) -> HttpResponseBase:
            if not isinstance(request.user, Caller):
                return answer_signed_out(request, wants_fragment=is_htmx_request(request))
            request.actor = request.user.identity()
            request.may = {permission: request.actor.may_somewhere(permission) for permission in PERMISSIONS}
            request.may_everywhere = {
                permission: request.actor.may_everywhere(permission) for permission in PERMISSIONS
            }
            request.pending_approvals = Approval.objects.readable_by(request.actor).in_state(PENDING)
            try:
                if request.method == "POST":
                    return _handle_form(request, functools.partial(view, request, **arguments))
                return view(request, **arguments)
            except Failure as failure:
                return failure_page(request, failure)

        return wrapper

    return decorate


def form_is_on(view_name: str) -> Callable[[View], View]:
    """Leads from the address of a form's question, which takes only a POST, back to the page with the form.

    A browser asks for that address after signing in again, or when a link on the page changes only the query.
    """

    def decorate(view: View) -> View:
        @functools.wraps(view)
        def wrapper(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
            if request.method == "GET":
                return redirect(
                    f"{reverse(view_name, kwargs=arguments)}?{request.GET.urlencode()}".rstrip("?")
                )
            return view(request, **arguments)

        return wrapper

    return decorate


def _handle_form(request: PageRequest, view: Callable[[], HttpResponseBase]) -> HttpResponseBase:
    """Runs a view that may change something: once, and only after asking if that would break something."""

    def assessed_view() -> HttpResponseBase:
        request.confirmation = Confirmation(request, request.actor)
        with assessing(lambda: request.actor, request.confirmation) as request.impact:
            response = view()
        if "Location" in response:
            for consequence in request.impact.consequences:
                if consequence.severity is Severity.NOTE:
                    messages.warning(request, consequence.sentence())
        return response

    # A script stays on the page and may rightly send the same form again. It sends only one at a time.
    return assessed_view() if is_htmx_request(request) else act_once(request, request.actor, assessed_view)


def is_htmx_request(request: HttpRequest) -> bool:
    """Tells whether a script asked for a fragment of a page. matrix.js sends htmx's header too."""
    return "HX-Request-Type" in request.headers


def failure_page(request: HttpRequest, failure: Failure, **context: str) -> HttpResponse:
    """Renders a failure as a whole page, or as a fragment if a script asked."""
    template = "parts/failure.html" if is_htmx_request(request) else "failure.html"
    response = render(request, template, {"failure": failure, **context}, status=failure.status)
    # A script uses this header to tell our error from a proxy's error page.
    response["Toolcrib-Error"] = failure.code
    if failure.retry_after is not None:
        response["Retry-After"] = failure.retry_after
    return response


def render_form(request: HttpRequest, template: str, context: dict[str, Any]) -> HttpResponse:
    """Renders a page with the status of the context's `failure`, or with 200 if it has none."""
    failure = context.get("failure")
    return render(request, template, context, status=failure.status if failure else 200)


def query_text(request: HttpRequest, name: str) -> str:
    """Returns a query parameter that is safe to search the database for: short, and without NUL."""
    return request.GET.get(name, "").replace("\0", "").strip()[:200]


def number_or_zero(text: str | None) -> int:
    """Parses a whole number of up to nine digits, and returns 0 for anything else."""
    return int(text) if text and text.isdecimal() and len(text) < 10 else 0


def download(chunks: Iterable[str], file_name: str, content_type: str) -> StreamingHttpResponse:
    headers = {"Content-Disposition": f'attachment; filename="{file_name}"'}
    encoded = (chunk.encode("utf-8", "backslashreplace") for chunk in chunks)
    return StreamingHttpResponse(encoded, content_type=content_type, headers=headers)


def paginate(
    request: HttpRequest, rows: QuerySet[Any] | list[Any], size: int | None = None
) -> dict[str, Any]:
    """Returns the template context for the requested page of rows, and for parts/paging.html."""
    number = number_or_zero(request.GET.get("page")) or 1
    size = size or PAGE_SIZE
    start = (number - 1) * size
    # One extra row shows whether there is a next page, without counting all the rows.
    fetched = list(rows[start : start + size + 1])
    return {
        "rows": fetched[:size],
        "previous_page": number - 1 if number > 1 else None,
        "next_page": number + 1 if len(fetched) > size else None,
    }
