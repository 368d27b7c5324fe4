"""What every page shares: the signed-in person, and how a Failure is shown."""

import functools
from collections.abc import Callable
from typing import Any

from django.contrib.auth.views import redirect_to_login
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import render
from django.views.decorators.http import require_http_methods

from executor.errors import Failure
from registry.identity import PERMISSIONS, Identity
from registry.models import Caller

PAGE_SIZE = 50


class PageRequest(HttpRequest):
    actor: Identity
    may: dict[str, bool]  # Which permissions the actor has anywhere; decides what the templates offer.


Page = Callable[..., HttpResponseBase]


def page(*methods: str) -> Callable[[Page], Page]:
    def decorate(view: Page) -> Page:
        @require_http_methods(list(methods or ("GET",)))
        @functools.wraps(view)
        def signed_in(request: Any, **arguments: Any) -> HttpResponseBase:
            if not isinstance(request.user, Caller):
                return redirect_to_login(request.get_full_path() if request.method == "GET" else "/")
            request.actor = request.user.identity()
            request.may = {permission: request.actor.may_somewhere(permission) for permission in PERMISSIONS}
            try:
                return view(request, **arguments)
            except Failure as failure:
                return failure_page(request, failure)

        return signed_in

    return decorate


def failure_page(request: HttpRequest, failure: Failure) -> HttpResponse:
    return render(request, "failure.html", {"failure": failure}, status=failure.status)


def query_text(request: HttpRequest, name: str) -> str:
    return request.GET.get(name, "").replace("\0", "").strip()[:200]


def one_page(request: HttpRequest, rows: QuerySet[Any]) -> dict[str, Any]:
    """A page of rows, without counting them all."""
    sent = request.GET.get("page", "")
    number = max(1, int(sent)) if sent.isdecimal() and len(sent) < 7 else 1
    found = list(rows[(number - 1) * PAGE_SIZE : number * PAGE_SIZE + 1])
    return {
        "rows": found[:PAGE_SIZE],
        "previous": number - 1,
        "following": len(found) > PAGE_SIZE and number + 1,
    }
