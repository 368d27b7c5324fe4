"""The log of changes to the registry, and the verification of the audit log."""

from typing import Any

from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.urls import reverse

from admin_ui.change_descriptions import field_changes, summary
from admin_ui.forms.submissions import note_done
from admin_ui.log_filters import PageChangeFilters, filter_context
from admin_ui.views.calls import export_response
from admin_ui.views.pages import PageRequest, is_htmx_request, page, paginate, render_form
from administration.audit import verdicts
from administration.changes import require_somewhere
from executor.audit.logs import CALLS, CHANGES
from executor.core.errors import Failure
from registry.models import CallRecord, Change


def _filters(request: PageRequest, *, whole_steps: bool = False) -> PageChangeFilters:
    require_somewhere(request.actor, "read_audit", "Reading the change log")
    readable = Change.objects.readable_by(request.actor)
    return PageChangeFilters(request.GET, readable.whole_steps() if whole_steps else readable)


@page()
def changes(request: PageRequest) -> HttpResponse:
    # A team's auditor cannot read the entry for a whole step, and a search by subject would not find it.
    by_subject = request.GET.get("subject") or request.GET.get("subject_type")
    filters = _filters(request, whole_steps=request.actor.may_everywhere("read_audit") and not by_subject)
    context = paginate(request, filters.rows().order_by("-id"))
    context |= filter_context(filters, ("subject", "actor"))
    context["rows"] = [(row, summary(row)) for row in context["rows"]]
    return render(request, "audit/changes.html", context)


@page()
def change(request: PageRequest, number: int) -> HttpResponse:
    """Shows one change field by field. The list loads this as a fragment when a row is opened."""
    record = _filters(request).rows().filter(pk=number).first()
    if record is None:
        raise Failure("not_found", "There is no such change among those that you may read.")
    context = {"record": record, "fields": field_changes(record)}
    if is_htmx_request(request):
        return render(request, "audit/change.html", context)
    tampering = verdicts.tampering_with(request.actor, CHANGES, record.pk)
    return render(request, "audit/change_page.html", context | {"tampering": tampering})


@page()
def export(request: PageRequest) -> HttpResponseBase:
    return export_response(request, "changes", _filters(request).rows(), Change.document)


def _linked_findings(verdict: dict[str, Any]) -> list[tuple[str, str | None]]:
    """Returns each finding with the address of its record, if that still exists."""
    urls: dict[str, str | None] = {}
    for named in verdict.get("named_records", ()):
        if named["log"] == CHANGES.name and Change.objects.filter(pk=named["position"]).exists():
            urls[named["finding"]] = reverse("change", args=[named["position"]])
        elif named["log"] == CALLS.name and (call := CallRecord.objects.filter(pk=named["position"]).first()):
            urls[named["finding"]] = None if "id" in call.unreadable else reverse("call", args=[call.id])
    return [(finding, urls.get(finding)) for finding in verdict.get("findings", ())]


@page("GET", "POST")
def verification(request: PageRequest) -> HttpResponse:
    context: dict[str, Any] = {"latest": verdicts.latest(request.actor)}
    context["findings"] = _linked_findings(context["latest"] or {})
    if request.method == "POST":
        try:
            verdicts.start(request.actor, request.POST.get("checkpoint", "").strip() or None)
            note_done(request, "The verification was started.")
            return redirect("verification")
        except Failure as failure:
            context["failure"] = failure
    return render_form(request, "audit/verification.html", context)
