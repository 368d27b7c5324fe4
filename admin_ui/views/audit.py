import difflib
from typing import Any

from django.http import HttpResponse
from django.shortcuts import render

from admin_ui.views.pages import PageRequest, one_page, page
from executor.actions.changes import require_somewhere
from executor.errors import CODES, Failure
from gateway.filters import CallFilters, ChangeFilters
from gateway.rest.audit import readable_call
from registry import jsontext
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
    return render(request, "audit/call.html", {"record": record, "call": record.document(request.actor)})


@page()
def changes(request: PageRequest) -> HttpResponse:
    require_somewhere(request.actor, "read_audit", "Reading the change log")
    rows = ChangeFilters(request.GET, Change.objects.readable_by(request.actor)).rows()
    found = one_page(request, rows.order_by("-id"))
    return render(
        request, "audit/changes.html", found | {"rows": [(row, _diff(row)) for row in found["rows"]]}
    )


def _diff(change: Change) -> list[tuple[str, str]]:
    lines = list(difflib.unified_diff(_lines(change.before), _lines(change.after), n=1, lineterm=""))[2:]
    styles = {"+": "added", "-": "removed"}
    return [(styles.get(line[0], ""), "…" if line[0] == "@" else line[:300]) for line in lines[1:400]]


def _lines(document: dict[str, Any] | None, prefix: str = "") -> list[str]:
    lines = []
    for name, value in (document or {}).items():
        if name == "spec":
            lines += _lines(value, "spec.")
        elif isinstance(value, str) and "\n" in value:
            lines += [f"{prefix}{name}:", *(f"  {line}" for line in value.splitlines()[:1000])]
        else:
            lines.append(f"{prefix}{name}: {jsontext.dumps(value)}")
    return lines
