"""What every page shares: the signed-in person, and how a Failure is shown."""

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
    actor: Identity
    may: dict[str, bool]  # Which permissions the actor has anywhere; decides what the templates offer.
    may_everywhere: dict[str, bool]
    awaiting: QuerySet[Approval]


Page = Callable[..., HttpResponseBase]


def page(*methods: str) -> Callable[[Page], Page]:
    def decorate(view: Page) -> Page:
        @require_http_methods(list(methods or ("GET",)))
        @functools.wraps(view)
        def signed_in(request: Any, **arguments: Any) -> HttpResponseBase:
            if not isinstance(request.user, Caller):
                if is_htmx_request(request):  # Reloading leads to the sign-in page, and then back.
                    return HttpResponse(headers={"HX-Refresh": "true"})
                return redirect_to_login(request.get_full_path() if request.method == "GET" else "/")
            request.actor = request.user.identity()
            request.may = {permission: request.actor.may_somewhere(permission) for permission in PERMISSIONS}
            request.may_everywhere = {each: request.actor.may_everywhere(each) for each in PERMISSIONS}
            request.awaiting = Approval.objects.readable_by(request.actor).in_state(PENDING)
            try:
                return view(request, **arguments)
            except Failure as failure:
                return failure_page(request, failure)

        return signed_in

    return decorate


def is_htmx_request(request: HttpRequest) -> bool:
    return "HX-Request-Type" in request.headers


def failure_page(request: HttpRequest, failure: Failure) -> HttpResponse:
    template = "parts/failure.html" if is_htmx_request(request) else "failure.html"
    response = render(request, template, {"failure": failure}, status=failure.status)
    response["Toolcrib-Error"] = failure.code  # By which a script tells this from a proxy's error page.
    if failure.retry_after is not None:
        response["Retry-After"] = failure.retry_after
    return response


def render_form(request: HttpRequest, template: str, context: dict[str, Any]) -> HttpResponse:
    """Renders a page with the status of the context's `failure`, or with 200 if it has none."""
    failure = context.get("failure")
    return render(request, template, context, status=failure.status if failure else 200)


def query_text(request: HttpRequest, name: str) -> str:
    return request.GET.get(name, "").replace("\0", "").strip()[:200]


def number_or_zero(text: str | None) -> int:
    """0 if it is none."""
    return int(text) if text and text.isdecimal() and len(text) < 10 else 0


def download(pieces: Iterable[str], name: str, content_type: str) -> StreamingHttpResponse:
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    encoded = (piece.encode("utf-8", "backslashreplace") for piece in pieces)
    return StreamingHttpResponse(encoded, content_type=content_type, headers=headers)


def paginate(request: HttpRequest, rows: QuerySet[Any]) -> dict[str, Any]:
    """A page of rows, without counting them all."""
    number = number_or_zero(request.GET.get("page")) or 1
    found = list(rows[(number - 1) * PAGE_SIZE : number * PAGE_SIZE + 1])
    return {
        "rows": found[:PAGE_SIZE],
        "previous": number - 1,
        "following": len(found) > PAGE_SIZE and number + 1,
    }
