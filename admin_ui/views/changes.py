from django.db.models import QuerySet
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render

from admin_ui.views.calls import exported
from admin_ui.views.pages import PageRequest, page, paginate
from administration.audit import verdicts
from administration.changes import require_somewhere
from administration.import_export.diffs import diff_of
from executor.core.errors import Failure
from gateway.filters import ChangeFilters
from registry.models import Change


def _filtered(request: PageRequest) -> QuerySet[Change]:
    require_somewhere(request.actor, "read_audit", "Reading the change log")
    return ChangeFilters(request.GET, Change.objects.readable_by(request.actor)).rows()


@page()
def changes(request: PageRequest) -> HttpResponse:
    return render(
        request,
        "audit/changes.html",
        paginate(request, _filtered(request).defer("before", "after").order_by("-id")),
    )


@page()
def change(request: PageRequest, number: int) -> HttpResponse:
    found = _filtered(request).filter(pk=number).first()
    if found is None:
        raise Failure("not_found", "There is no such change among those that you may read.")
    return render(request, "parts/diff.html", {"diff": diff_of(found)})


@page()
def export(request: PageRequest) -> HttpResponseBase:
    return exported(request, "changes", _filtered(request), Change.document)


@page("GET", "POST")
def verification(request: PageRequest) -> HttpResponse:
    latest, failure = verdicts.latest(request.actor), None
    if request.method == "POST":
        try:
            verdicts.start(request.actor, request.POST.get("checkpoint", "").strip() or None)
            return redirect("verification")
        except Failure as refusal:
            failure = refusal
    context = {"latest": latest, "failure": failure}
    return render(request, "audit/verification.html", context, status=failure.status if failure else 200)
