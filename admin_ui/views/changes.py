"""The log of changes to the registry, and the verification of the audit log."""

from typing import Any

from django.db.models import QuerySet
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render

from admin_ui.forms.submissions import note_done
from admin_ui.views.calls import export_response
from admin_ui.views.pages import PageRequest, page, paginate, render_form
from administration.audit import verdicts
from administration.changes import require_somewhere
from administration.import_export.diffs import diff_of
from executor.core.errors import Failure
from gateway.filters import ChangeFilters
from registry.models import Change


def _filtered_changes(request: PageRequest) -> QuerySet[Change]:
    require_somewhere(request.actor, "read_audit", "Reading the change log")
    return ChangeFilters(request.GET, Change.objects.readable_by(request.actor)).rows()


@page()
def changes(request: PageRequest) -> HttpResponse:
    return render(
        request,
        "audit/changes.html",
        paginate(request, _filtered_changes(request).defer("before", "after").order_by("-id")),
    )


@page()
def change(request: PageRequest, number: int) -> HttpResponse:
    """Returns one change's diff, which the list loads when its row is opened."""
    record = _filtered_changes(request).filter(pk=number).first()
    if record is None:
        raise Failure("not_found", "There is no such change among those that you may read.")
    if record.unreadable:
        return render(request, "audit/unreadable.html", {"unreadable": record.unreadable})
    return render(request, "parts/diff.html", {"diff": diff_of(record)})


@page()
def export(request: PageRequest) -> HttpResponseBase:
    return export_response(request, "changes", _filtered_changes(request), Change.document)


@page("GET", "POST")
def verification(request: PageRequest) -> HttpResponse:
    context: dict[str, Any] = {"latest": verdicts.latest(request.actor)}
    if request.method == "POST":
        try:
            verdicts.start(request.actor, request.POST.get("checkpoint", "").strip() or None)
            note_done(request, "The verification was started.")
            return redirect("verification")
        except Failure as failure:
            context["failure"] = failure
    return render_form(request, "audit/verification.html", context)
