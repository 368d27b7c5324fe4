import contextlib
import functools
from typing import Any

from django.contrib import messages
from django.db.models import Q, QuerySet
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render

from admin_ui.views.pages import PAGE_SIZE, PageRequest, download, page, query_text
from admin_ui.waterfall import waterfall_rows
from administration.publishing.saved_tests import masked_arguments, test_from_record
from administration.trials import add_test_from
from executor.audit import exporting
from executor.background import polling
from executor.core.errors import CODES, Failure
from gateway.filters import CallFilters
from gateway.rest.audit import readable_call
from registry.models import CallRecord
from registry.models.audit import RUNNING

_FILTERS = {
    "tool": "Tool",
    "caller": "Caller",
    "user_id": "User",
    "session_id": "Session",
    "request_id": "Request id",
}


def newest_first(records: QuerySet[CallRecord]) -> QuerySet[CallRecord]:
    return records.defer("result", "exchanges", "output", "traceback").order_by("-started_at", "-sequence")


def _filtered(request: PageRequest) -> QuerySet[CallRecord]:
    return CallFilters(request.GET, CallRecord.objects.readable_by(request.actor)).rows()


@page()
def calls(request: PageRequest) -> HttpResponse:
    context: dict[str, Any] = {
        "outcomes": ["ok", "error", *sorted(CODES)],
        "filters": [(name, label, request.GET.get(name, "")) for name, label in _FILTERS.items()],
    }
    try:
        records = _filtered(request)
        if before := query_text(request, "before"):
            last = readable_call(request.actor, before)
            records = records.filter(
                ~Q(started_at=last.started_at, pk__gte=last.pk), started_at__lte=last.started_at
            )
    except Failure as failure:
        return render(request, "audit/calls.html", context | {"failure": failure}, status=failure.status)
    rows = list(newest_first(records)[: PAGE_SIZE + 1])
    context |= {"rows": rows[:PAGE_SIZE], "older": len(rows) > PAGE_SIZE and rows[PAGE_SIZE - 1].id}
    return render(request, "audit/calls.html", context)


def exported(request: PageRequest, name: str, rows: QuerySet[Any], present: Any) -> HttpResponseBase:
    form = request.GET.get("format", "csv")
    if form not in exporting.FORMATS:
        raise Failure("invalid_input", f"The format must be {' or '.join(exporting.FORMATS)}.")
    return download(exporting.export(rows, present, form), f"{name}.{form}", exporting.FORMATS[form])


@page()
def export(request: PageRequest) -> HttpResponseBase:
    return exported(
        request, "calls", _filtered(request), functools.partial(CallRecord.document, reader=request.actor)
    )


@page()
def call(request: PageRequest, call_id: str) -> HttpResponse:
    actor, record = request.actor, readable_call(request.actor, call_id)
    nested, level = list[CallRecord](), [record]
    while level:
        below = CallRecord.objects.readable_by(actor).filter(
            door="nested", parent_id__in=[each.id for each in level]
        )
        level = list(below.only("id", "parent_id", "tool", "outcome", "started_at", "duration_ms"))
        nested += level
    context = {
        "record": record,
        "call": record.document(actor),
        "waterfall": nested and waterfall_rows(record, nested),
    }
    if record.outcome == RUNNING and (state := polling.progress(actor, record).get("state")):
        context |= {"state": state, "cancellable": polling.may_cancel(actor, record)}
    if record.subject and actor.may("edit_tools", record.subject.owner_name):
        with contextlib.suppress(Failure):
            context["repeatable"] = test_from_record(record, {})
    return render(request, "audit/call.html", context)


@page("POST")
def cancel(request: PageRequest, call_id: str) -> HttpResponse:
    record = readable_call(request.actor, call_id)
    polling.cancel(request.actor, record)
    said = {"cancelled": "Cancelled.", RUNNING: "It has been told to stop."}
    messages.success(request, said.get(record.outcome, "It ended before it could be stopped."))
    return redirect("call", record.id)


@page("POST")
def save_as_test(request: PageRequest, call_id: str) -> HttpResponse:
    saved = add_test_from(request.actor, readable_call(request.actor, call_id))
    secrets = ", ".join(masked_arguments(saved.version.definition.tests[-1]))
    caution = f" It sends [masked] for {secrets}; put in a value that is fit for a test." if secrets else ""
    messages.success(request, f"Added the test to version {saved.version.number}, a draft.{caution}")
    return redirect("edit", saved.tool.name)
