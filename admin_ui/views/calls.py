"""The audit log of calls: the list, its export, and one call's page."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from django.db.models import Q, QuerySet
from django.http import HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render

from admin_ui.forms.submissions import report_done
from admin_ui.log_filters import PageCallFilters, filter_context
from admin_ui.views.pages import PAGE_SIZE, PageRequest, download, page, query_text
from admin_ui.waterfall import waterfall_rows
from administration.access_explanation import access_reason, may_explain_for_anyone
from administration.audit import verdicts
from administration.publishing.saved_tests import masked_arguments, test_from_record
from administration.trials import add_test_from, offers_new_test
from executor.audit import exporting
from executor.audit.logs import CALLS
from executor.background import polling
from executor.catalog.lookup import current_catalog
from executor.core.errors import CODES, Failure
from gateway.rest.audit import readable_call
from registry.identity import Identity
from registry.models import Caller, CallRecord, Tool
from registry.models.audit import NOT_ERRORS, RUNNING, TRIAL_DOORS

_USUAL_FILTERS = ("tool", "caller", "user_id", "session_id", "request_id", "outcome", "door")
_KNOWN_VALUES = {
    "outcome": ["ok", "error", *sorted({*CODES, *NOT_ERRORS} - {"ok"})],
    "door": ["rest", "mcp", "tool-calls", "batch", "agent", "python", "playground", "nested", *TRIAL_DOORS],
}
_MAX_COUNTED = 10_000  # Counting more takes long in a large log, so that is done only on request.


def newest_first(records: QuerySet[CallRecord]) -> QuerySet[CallRecord]:
    """Orders records for a list, and leaves out the large columns that a list does not show."""
    listed = records.defer("result", "exchanges", "output", "traceback").prefetch_related("subject__owner")
    return listed.order_by("-started_at", "-sequence")


def _filters(request: PageRequest) -> PageCallFilters:
    return PageCallFilters(request.GET, CallRecord.objects.readable_by(request.actor), request=request)


def _older_than(records: QuerySet[CallRecord], last: CallRecord) -> QuerySet[CallRecord]:
    """Keeps the records that follow `last` in the list. The primary key orders those that started together."""
    already_shown = Q(started_at=last.started_at, pk__gte=last.pk)
    return records.filter(~already_shown, started_at__lte=last.started_at)


def _count_context(request: PageRequest, records: QuerySet[CallRecord]) -> dict[str, Any]:
    if request.GET.get("live"):  # A count may read the whole log, and the live tail asks every two seconds.
        return {"count": None}
    if "count_all" in request.GET:
        return {"count": records.count()}
    count = records.values("pk")[: _MAX_COUNTED + 1].count()
    return {"count": min(count, _MAX_COUNTED), "has_more": count > _MAX_COUNTED}


@page()
def calls(request: PageRequest) -> HttpResponse:
    filters = _filters(request)
    context: dict[str, Any] = filter_context(filters, _USUAL_FILTERS) | {"known_values": _KNOWN_VALUES}
    try:
        records = filters.rows()
        context |= _count_context(request, records)
        if before := query_text(request, "before"):
            records = _older_than(records, readable_call(request.actor, before))
    except Failure as failure:
        return render(request, "audit/calls.html", context | {"failure": failure}, status=failure.status)
    rows = list(newest_first(records)[: PAGE_SIZE + 1])
    context["rows"] = rows[:PAGE_SIZE]
    if len(rows) > PAGE_SIZE:
        context["older_cursor"] = rows[PAGE_SIZE - 1].id
    return render(request, "audit/calls.html", context)


def export_response(
    request: PageRequest, name: str, rows: QuerySet[Any], to_document: Callable[[Any], dict[str, Any]]
) -> HttpResponseBase:
    """Streams rows as a file to download, in the format that the query asks for."""
    file_format = request.GET.get("format", "csv")
    if file_format not in exporting.FORMATS:
        raise Failure("invalid_input", f"The format must be {' or '.join(exporting.FORMATS)}.")
    return download(
        exporting.export(rows, to_document, file_format),
        f"{name}.{file_format}",
        exporting.FORMATS[file_format],
    )


@page()
def export(request: PageRequest) -> HttpResponseBase:
    return export_response(
        request,
        "calls",
        _filters(request).rows(),
        functools.partial(CallRecord.document, reader=request.actor),
    )


def _nested_calls(reader: Identity, root: CallRecord) -> list[CallRecord]:
    """Returns the calls made by a call at any depth, with one query for each level."""
    nested: list[CallRecord] = []
    level = [root]
    while level:
        children = CallRecord.objects.readable_by(reader).filter(
            door="nested", parent_id__in=[parent.id for parent in level]
        )
        # A damaged record may name itself, or a call that it made, as its parent.
        unseen = children.exclude(pk=root.pk)
        level = list(
            unseen.only("id", "parent_id", "tool", "outcome", "started_at", "duration_ms", "attempts")
        )
        nested += level
    return nested


@page()
def call(request: PageRequest, call_id: str) -> HttpResponse:
    actor = request.actor
    record = readable_call(actor, call_id)
    context: dict[str, Any] = {"record": record, "call": record.document(actor)}
    if nested := _nested_calls(actor, record):
        context["waterfall"] = waterfall_rows(record, nested)
    if record.outcome == RUNNING and (state := polling.progress(actor, record).get("state")):
        context |= {"state": state, "cancellable": polling.may_cancel(actor, record)}
    context["tampering"] = verdicts.tampering_with(actor, CALLS, record.pk)
    tool = record.stored_tool
    if tool and record.outcome == "unknown_tool" and may_explain_for_anyone(actor, tool):
        context["refusal"] = _refusal_context(record, tool)
    if tool and actor.may("edit_tools", record.owner_name):
        # A call can be rerun only if its record holds enough to make a test.
        with contextlib.suppress(Failure):
            test_from_record(record, {})
            context["repeatable"] = True
            context["testable"] = offers_new_test(tool, record)
    return render(request, "audit/call.html", context)


def _refusal_context(record: CallRecord, tool: Tool) -> dict[str, Any]:
    """The record does not say why a tool was out of a caller's reach, since the caller may read it too."""
    if not Caller.objects.filter(name=record.caller).exists():
        return {"reason": None}
    identity = current_catalog().caller(record.caller)
    is_allowed_now = identity is not None and current_catalog().entry(identity, tool.name) is not None
    return {"reason": access_reason(tool, identity), "is_allowed_now": is_allowed_now}


@page("POST")
def cancel(request: PageRequest, call_id: str) -> HttpResponse:
    record = readable_call(request.actor, call_id)
    polling.cancel(request.actor, record)
    message_by_outcome = {"cancelled": "Cancelled.", RUNNING: "It has been told to stop."}
    report_done(request, message_by_outcome.get(record.outcome, "It ended before it could be stopped."))
    return redirect("call", record.id)


@page("POST")
def save_as_test(request: PageRequest, call_id: str) -> HttpResponse:
    saved = add_test_from(request.actor, readable_call(request.actor, call_id))
    secrets = ", ".join(masked_arguments(saved.version.definition.tests[-1]))
    caution = f" It sends [masked] for {secrets}; put in a value that is fit for a test." if secrets else ""
    report_done(request, f"Added the test to version {saved.version.number}, a draft.{caution}")
    return redirect("edit", saved.tool.name)
