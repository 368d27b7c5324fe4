from typing import Any

from django.contrib import messages
from django.http import HttpResponse
from django.shortcuts import redirect, render

from admin_ui.views.pages import PageRequest, one_page, page
from executor.actions.changes import require_somewhere
from executor.errors import CODES, Failure
from executor.portable.diffs import diff_of
from executor.trials import add_test_from
from gateway.filters import CallFilters, ChangeFilters
from gateway.rest.audit import readable_call
from registry.models import CallRecord, Change


@page()
def calls(request: PageRequest) -> HttpResponse:
    context: dict[str, Any] = {"outcomes": ["ok", "error", *sorted(CODES)]}
    try:
        records = CallFilters(request.GET, CallRecord.objects.readable_by(request.actor)).rows()
    except Failure as failure:
        return render(request, "audit/calls.html", context | {"failure": failure}, status=failure.status)
    brief = records.defer("result", "error", "output", "traceback").order_by("-started_at", "-sequence")
    return render(request, "audit/calls.html", context | one_page(request, brief))


@page()
def call(request: PageRequest, call_id: str) -> HttpResponse:
    record = readable_call(request.actor, call_id)
    children = (
        CallRecord.objects.readable_by(request.actor)
        .filter(door="nested", parent_id=record.id)
        .order_by("started_at")
    )
    context = {"record": record, "call": record.document(request.actor), "children": children}
    return render(request, "audit/call.html", context)


@page("POST")
def save_as_test(request: PageRequest, call_id: str) -> HttpResponse:
    saved = add_test_from(request.actor, readable_call(request.actor, call_id))
    messages.success(request, f"Added the test to version {saved.version.number}, a draft.")
    return redirect("tool", saved.tool.name)


@page()
def changes(request: PageRequest) -> HttpResponse:
    require_somewhere(request.actor, "read_audit", "Reading the change log")
    rows = ChangeFilters(request.GET, Change.objects.readable_by(request.actor)).rows()
    found = one_page(request, rows.order_by("-id"))
    return render(
        request, "audit/changes.html", found | {"rows": [(row, _diff(row)) for row in found["rows"]]}
    )


def _diff(change: Change) -> list[tuple[str, str]]:
    styles = {"+": "added", "-": "removed"}
    return [(styles.get(line[:1], ""), line[:300]) for line in diff_of(change).splitlines()[:400]]
