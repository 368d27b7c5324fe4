"""What all pages share: the signed-in person, error pages, query parameters, downloads and pagination."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

from django.contrib.auth.views import redirect_to_login
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_http_methods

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


View = Callable[..., HttpResponseBase]


def page(*methods: str) -> Callable[[View], View]:
    """Makes a view require sign-in, accept only these methods (GET by default), and show a Failure as a page."""

    def decorate(view: View) -> View:
        @require_http_methods(list(methods or ("GET",)))
        @functools.wraps(view)
        def wrapper(request: Any, **arguments: Any) -> HttpResponseBase:
            if not isinstance(request.user, Caller):
                if is_htmx_request(request):
                    # Reloading the whole page leads to the sign-in page, and then back to it.
                    return HttpResponse(headers={"HX-Refresh": "true"})
                return redirect_to_login(request.get_full_path() if request.method == "GET" else "/")
            request.actor = request.user.identity()
            request.may = {permission: request.actor.may_somewhere(permission) for permission in PERMISSIONS}
            request.may_everywhere = {
                permission: request.actor.may_everywhere(permission) for permission in PERMISSIONS
            }
            request.pending_approvals = Approval.objects.readable_by(request.actor).in_state(PENDING)
            try:
                return view(request, **arguments)
            except Failure as failure:
                return failure_page(request, failure)

        return wrapper

    return decorate


def is_htmx_request(request: HttpRequest) -> bool:
    """Tells whether a script asked for a fragment of a page. matrix.js sends htmx's header too."""
    return "HX-Request-Type" in request.headers


def failure_page(request: HttpRequest, failure: Failure) -> HttpResponse:
    """Renders a failure as a whole page, or as a fragment if a script asked."""
    template = "parts/failure.html" if is_htmx_request(request) else "failure.html"
    response = render(request, template, {"failure": failure}, status=failure.status)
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


def paginate(request: HttpRequest, rows: QuerySet[Any]) -> dict[str, Any]:
    """Returns the template context for the requested page of rows, and for parts/paging.html."""
    number = number_or_zero(request.GET.get("page")) or 1
    start = (number - 1) * PAGE_SIZE
    # One extra row shows whether there is a next page, without counting all the rows.
    fetched = list(rows[start : start + PAGE_SIZE + 1])
    return {
        "rows": fetched[:PAGE_SIZE],
        "previous_page": number - 1 if number > 1 else None,
        "next_page": number + 1 if len(fetched) > PAGE_SIZE else None,
    }
